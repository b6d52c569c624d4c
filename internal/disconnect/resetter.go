package disconnect

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	// Linux answers a stray segment at most every 500 ms, so an earlier repeat would be wasted.
	firstWait  = 550 * time.Millisecond
	secondWait = 300 * time.Millisecond
	// linger catches an end whose sequence numbers moved on while its reset was under way.
	linger = 50 * time.Millisecond
	// maxPending bounds memory, and maxAnswers the packets that one flow can draw from us.
	maxPending = 4096
	maxAnswers = 64
)

// resetter ends flows.
//
// A reset must carry the exact sequence number, which the table does not show. So each end gets a
// bare ACK in the other's name, and corrects it with an ACK that holds both numbers. The kernel
// itself would answer that with a reset only at one of the machine's addresses, so the resetter reads
// it off the wire. That also covers virtual addresses, pods reached directly, and clients behind
// a middlebox that drops the stray ACK, for whom the server's answer gives the numbers.
type resetter struct {
	// own has this machine's addresses, and gone those of servers that no longer exist.
	own, gone map[netip.Addr]bool
	// repeat sends again the resets of flows in use, whose numbers may move on before a reset arrives.
	repeat bool
	table  *conntrack.Table
	// sockets is nil if the kernel does not show them.
	sockets *conntrack.Sockets
	raw     *rawSockets
	pending []*pendingReset
	// bySender finds a flow by the tuple of a packet from either end.
	bySender map[conntrack.Tuple]*pendingReset
	// newest has each sender's latest ACK while answerWaiting reads them.
	newest map[conntrack.Tuple]segment
	// awaited counts the pending flows that are not confirmed.
	awaited int
	// sendErr is the first failure to send to a client. It does not stop the others.
	sendErr error
}

// pendingReset is a TCP flow whose ends have been asked for their sequence numbers.
type pendingReset struct {
	conntrack.Flow
	began     time.Time
	answers   int
	confirmed bool
	// sendErr is that of the last send. An earlier one can lose a race for the table and be dropped.
	sendErr error
}

// end reports whether the flow was still there. TCP flows need a call of finish or progress afterwards.
func (r *resetter) end(ctx context.Context, f *conntrack.Flow) (bool, error) {
	if err := r.open(f.Protocol); err != nil {
		return false, err
	}
	if f.Protocol != conntrack.TCP {
		return r.table.Delete(ctx, f)
	}
	if !f.Untranslated() {
		// The ACK that follows takes the deleted entry's place, so the flow is not translated again.
		if found, err := r.table.Delete(ctx, f); !found {
			return false, err
		}
	} else if r.destroyOwnSocket(ctx, f) {
		return true, nil
	}
	r.begin(f)
	if len(r.pending) >= maxPending {
		return true, r.finish(ctx)
	}
	_, err := r.answerWaiting()
	return true, err
}

func (r *resetter) begin(f *conntrack.Flow) {
	p := &pendingReset{Flow: *f, began: time.Now()}
	r.pending = append(r.pending, p)
	r.bySender[f.Orig], r.bySender[f.Reply] = p, p
	r.awaited++
	r.sendStrayACKs(p)
}

// unchanged reports whether a flow has moved nothing since a scan saw it. The kernel hands a scan's
// flows over in batches, so that can be long ago.
func (r *resetter) unchanged(ctx context.Context, f *conntrack.Flow) (bool, error) {
	if err := r.open(f.Protocol); err != nil {
		return false, err
	}
	var fresh conntrack.Flow
	found, err := r.table.Read(ctx, f.Query(), &fresh)
	return found && fresh.Sent == f.Sent && fresh.Received == f.Received, err
}

// open is not called before the first flow, as a packet socket slows every packet a little.
func (r *resetter) open(protocol conntrack.Protocol) (err error) {
	if r.table == nil {
		if r.table, err = conntrack.OpenTable(); err != nil {
			return err
		}
	}
	if r.raw == nil && protocol == conntrack.TCP {
		r.bySender, r.newest = map[conntrack.Tuple]*pendingReset{}, map[conntrack.Tuple]segment{}
		if r.own, err = conntrack.OwnAddresses(); err != nil {
			return err
		}
		r.sockets, _ = conntrack.OpenSockets()
		r.raw, err = openRawSockets()
	}
	return err
}

func (r *resetter) release() {
	if r.table != nil {
		r.table.Close()
	}
	if r.sockets != nil {
		r.sockets.Close()
	}
	if r.raw != nil {
		r.raw.close()
	}
}

func (r *resetter) destroyOwnSocket(ctx context.Context, f *conntrack.Flow) bool {
	for _, t := range []conntrack.Tuple{f.Reply, f.Orig} {
		if r.sockets != nil && r.own[t.Src.Addr()] && r.sockets.Destroy(ctx, t) {
			return true
		}
	}
	return false
}

func (r *resetter) sendStrayACKs(p *pendingReset) {
	r.sendBoth(p, segment{flags: netfilter.ACK, seq: rand.Uint32(), ack: rand.Uint32()}, segment{flags: netfilter.ACK, seq: rand.Uint32(), ack: rand.Uint32()})
}

func (r *resetter) sendBoth(p *pendingReset, toClient, toServer segment) {
	toClient.Tuple, toServer.Tuple = p.Orig.Reversed(), p.Reply.Reversed()
	p.sendErr = r.raw.send(toClient)
	if !r.gone[p.Reply.Src.Addr()] {
		_ = r.raw.send(toServer) // a server that cannot be reached has nothing to learn
	}
}

// answerWaiting resets the flows whose ACKs have come in, and reports whether there were any.
// Only an end's newest ACK is answered: the numbers of earlier ones would miss, and use up maxAnswers.
func (r *resetter) answerWaiting() (answered bool, err error) {
	for range maxPending { // other traffic must not hold us here
		var s segment
		var ok bool
		if s, ok, err = r.raw.receive(); !ok {
			break
		}
		if p := r.bySender[s.Tuple]; p != nil && p.answers < maxAnswers {
			r.newest[s.Tuple] = s
		}
	}
	for sender, s := range r.newest {
		r.answer(r.bySender[sender], s)
		delete(r.newest, sender)
		answered = true
	}
	return answered, err
}

func (r *resetter) answer(p *pendingReset, s segment) {
	p.answers++
	fromClient := s.Tuple == p.Orig
	clientExpects, serverExpects := s.ack, s.seq
	if !fromClient {
		clientExpects, serverExpects = s.seq, s.ack
	}
	r.sendBoth(p, segment{flags: netfilter.RST, seq: clientExpects}, segment{flags: netfilter.RST, seq: serverExpects})
	// A translated flow has stood still since its entry went. Any other may have outrun both resets.
	if r.repeat && p.Untranslated() {
		_ = r.raw.send(s.probe())
	}
	// Data that was under way is lost with a translation, so then only the client knows its number.
	if !p.confirmed && (fromClient || p.Untranslated()) {
		p.confirmed = true
		r.awaited--
	}
}

func (r *resetter) unanswered(f *conntrack.Flow) bool {
	p := r.bySender[f.Orig]
	return p != nil && p.answers == 0
}

// progress is finish for a caller that goes on ending flows. It waits only if an answer is overdue.
func (r *resetter) progress(ctx context.Context) error {
	if _, err := r.answerWaiting(); err != nil {
		return err
	}
	for len(r.pending) > 0 && time.Since(r.pending[0].began) > firstWait {
		oldest := r.pending[0]
		if !oldest.confirmed {
			return r.finish(ctx)
		}
		delete(r.bySender, oldest.Orig)
		delete(r.bySender, oldest.Reply)
		r.pending = r.pending[1:]
	}
	return nil
}

// finish waits for the pending flows' answers, and asks once more where none comes.
func (r *resetter) finish(ctx context.Context) error {
	if len(r.pending) == 0 {
		return nil
	}
	if err := r.listen(ctx, firstWait); err != nil {
		return err
	}
	if r.awaited > 0 {
		if err := r.askAgain(ctx); err != nil {
			return err
		}
	}
	for _, p := range r.pending {
		if p.sendErr != nil && r.sendErr == nil {
			r.sendErr = fmt.Errorf("tell %s that its connection has ended: %w", p.Orig.Src, p.sendErr)
		}
		// Without an answer the entry would stay established.
		if p.Untranslated() && !p.confirmed {
			if _, err := r.table.Delete(ctx, &p.Flow); err != nil {
				return err
			}
		}
	}
	r.pending, r.awaited = r.pending[:0], 0
	clear(r.bySender)
	return nil
}

func (r *resetter) askAgain(ctx context.Context) error {
	for _, p := range r.pending {
		if p.confirmed || p.answers > 0 {
			continue
		}
		if !p.Untranslated() {
			// A packet may have slipped in after the deletion, and been translated under a new ID.
			p.ID = 0
			if _, err := r.table.Delete(ctx, &p.Flow); err != nil {
				return err
			}
		}
		r.sendStrayACKs(p)
		if _, err := r.answerWaiting(); err != nil {
			return err
		}
	}
	return r.listen(ctx, secondWait)
}

func (r *resetter) listen(ctx context.Context, limit time.Duration) error {
	began := time.Now()
	for last := began; time.Since(began) < limit && (r.awaited > 0 || time.Since(last) < linger); {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("wait for the ends of closed flows: %w", err)
		}
		r.raw.await(linger / 2)
		answered, err := r.answerWaiting()
		if err != nil {
			return err
		}
		if answered {
			last = time.Now()
		}
	}
	return nil
}
