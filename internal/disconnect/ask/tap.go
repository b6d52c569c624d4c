package ask

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	// renewal is how often the leases are renewed.
	renewal = lease / 4
	// packetsPerLook is enough for some exchanges. A connection that has not been asked by then is a
	// download or another protocol, so it runs free for a rest that doubles each time.
	packetsPerLook         = 2048
	firstRest, longestRest = time.Second, 8 * time.Second
	// With over busyAt packets between two renewals, a look ends after packetsWhenBusy.
	busyAt, packetsWhenBusy = 2000, 128
	// forgetAfter ends the look at a connection that readings no longer find in use.
	forgetAfter = 30 * time.Second
	// A connection is spare after so long with no payload, or restAfter after a whole response. The first outlasts most heartbeats.
	spareAfter, restAfter = 25 * time.Second, 5 * time.Second
	// editLasts is how long an edit is made again for a client that does not acknowledge it.
	editLasts = 30 * time.Second
)

// tap brings the packets of the chosen connections to their editors. Its methods need the Asker's
// lock, so no lease is renewed while packets are not being handled.
type tap struct {
	asker *Asker
	rules *rules
	queue *netfilter.Queue
	table *conntrack.Table
	// cannotShift says why no room can be made for a GOAWAY.
	cannotShift error

	// known has each connection under its client's tuple, and queued under those of both ends.
	known, queued map[conntrack.Tuple]*connection
	// passedBy is the queue's count at the last renewal.
	passedBy uint32
	// packets counts those since then.
	packets int
	// wasEmpty means that the last renewal left no connection.
	wasEmpty bool
}

type connection struct {
	conntrack.Flow
	request *Request
	// editor is nil once the connection needs nothing more.
	editor *editor

	offeredAt, renewedAt, askedAt time.Time
	// silentSince is when it last had payload, or came into the queue.
	silentSince time.Time
	packets     int
	rest        time.Duration
	restEnds    time.Time
}

func openTap(a *Asker) (t *tap, err error) {
	t = &tap{asker: a, known: map[conntrack.Tuple]*connection{}, queued: map[conntrack.Tuple]*connection{}}
	if t.table, err = conntrack.OpenTable(); err != nil {
		return nil, err
	}
	if t.queue, err = netfilter.OpenQueue(t.look); err != nil {
		t.table.Close()
		return nil, err
	}
	if t.rules, err = openRules(t.queue); err != nil {
		t.queue.Close()
		t.table.Close()
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	t.cannotShift = t.table.CheckShift(ctx)
	go t.run()
	return t, nil
}

func (t *tap) run() {
	for open := true; open; {
		time.Sleep(renewal)
		t.asker.mu.Lock()
		if open = t.renew(); !open {
			t.rules.Close()
			t.table.Close()
			t.asker.tap = nil
		}
		t.asker.mu.Unlock()
	}
	t.queue.Close()
}

func (t *tap) offer(f *conntrack.Flow, r *Request) {
	c, now := t.known[f.Orig], time.Now()
	if c != nil && c.ID != f.ID {
		t.release(c)
		c = nil
	}
	if c == nil {
		if len(t.known) >= maxKnown || len(t.queued) >= 2*maxQueued {
			return
		}
		c = &connection{Flow: *f, request: r, editor: new(editor)}
		t.known[f.Orig], t.wasEmpty = c, false
	}
	if c.offeredAt = now; c.request.hasEnded() {
		c.request = r
	}
	if c.editor != nil && t.queued[c.Orig] == nil && t.queued[c.Reply] == nil && now.After(c.restEnds) && len(t.queued) < 2*maxQueued {
		t.queued[c.Orig], t.queued[c.Reply], c.packets, c.silentSince = c, c, 0, now
		c.editor.overlooked()
		t.extend(c)
	}
}

// renew keeps the connections that are still wanted in the queue, and reports whether the tap is.
func (t *tap) renew() (wanted bool) {
	// Closing drops what is still queued, so it waits for a whole renewal with no connection.
	wanted = len(t.known) > 0 || !t.wasEmpty
	t.notePassedBy()
	t.packets = 0
	for tuple, c := range t.known {
		editing := c.editor != nil && len(c.editor.edits) > 0
		switch {
		case editing && time.Since(c.askedAt) < editLasts:
			t.extend(c)
		case editing && c.editor.shifted:
			// Only the agent can fill the GOAWAY's place, so the client would wait for ever.
			t.cut(c)
			t.release(c)
			delete(t.known, tuple)
		case c.request.hasEnded(), time.Since(c.offeredAt) > forgetAfter && c.editor != nil:
			t.release(c)
			delete(t.known, tuple)
		case t.queued[tuple] != nil:
			t.extend(c)
		}
	}
	t.wasEmpty = len(t.known) == 0
	return wanted
}

func (t *tap) extend(c *connection) {
	now := time.Now()
	err := t.rules.queue(&c.Flow)
	if c.mayHaveLapsed() {
		c.editor.overlooked()
	}
	if c.renewedAt = now; err != nil {
		c.request.result.Err = err
		t.pause(c)
	}
}

// mayHaveLapsed leaves a margin for the kernel's coarser clock.
func (c *connection) mayHaveLapsed() bool { return time.Since(c.renewedAt) > lease-renewal/2 }

// notePassedBy reports whether packets have passed a full queue since the last call, and whether it is crowded.
func (t *tap) notePassedBy() (some, crowded bool) {
	passedBy, crowded := t.queue.Backlog()
	if some, t.passedBy = passedBy != t.passedBy, passedBy; some {
		t.overlooked()
	}
	return some, crowded
}

// overlooked is for packets that have passed unseen, and may be any connection's.
func (t *tap) overlooked() {
	for _, c := range t.queued {
		c.editor.overlooked()
	}
}

func (t *tap) release(c *connection) {
	if t.queued[c.Orig] == c {
		t.rules.release(&c.Flow)
		delete(t.queued, c.Orig)
		delete(t.queued, c.Reply)
	}
}

func (t *tap) pause(c *connection) {
	t.release(c)
	c.rest = min(max(2*c.rest, firstRest), longestRest)
	c.restEnds = time.Now().Add(c.rest)
}

// look is the queue's function. It takes the lock itself.
func (t *tap) look(b []byte) (edited []byte) {
	p, ok := parsePacket(b)
	t.asker.mu.Lock()
	defer t.asker.mu.Unlock()
	c := t.queued[p.Tuple]
	if c == nil {
		if !p.Src.IsValid() {
			t.overlooked()
		}
		return nil
	}
	e, wasAsked := c.editor, c.editor.asked
	switch {
	case !ok:
		e.overlooked()
	case p.Tuple == c.Orig:
		e.fromClient(&p)
	default:
		e.fromServer(&p, !c.request.hasEnded() && !c.mayHaveLapsed(), func() bool { return t.makeRoom(c) })
	}
	if e.asked && c.askedAt.IsZero() {
		c.request.result.Asked++
		c.request.servers[c.Reply.Src] = true
	}
	if !ok || len(p.Data()) > 0 {
		c.silentSince = time.Now()
	}
	if e.asked && !wasAsked {
		c.askedAt = time.Now()
	}
	c.packets, t.packets = c.packets+1, t.packets+1
	tooMany := c.packets >= packetsPerLook || c.packets >= packetsWhenBusy && t.packets > busyAt
	switch {
	case e.done() && e.asked && !e.shifted && !e.closing:
		// A retransmission may have reached the client first, without the edit. If it goes on, it is asked again.
		t.pause(c)
		c.editor = new(editor)
	case e.done():
		t.release(c)
		if c.editor = nil; e.closing {
			delete(t.known, c.Orig)
		}
	case tooMany && len(e.edits) == 0:
		t.pause(c)
	}
	if !p.edited {
		return nil
	}
	return p.Seal()
}

// countSpare leaves out a connection that the last readings have not offered, as that is not counted as in use.
func (t *tap) countSpare(r *Request) (spare int) {
	for _, c := range t.known {
		if c.request != r || t.queued[c.Orig] != c || !r.servers[c.Reply.Src] || time.Since(c.offeredAt) > time.Second {
			continue
		}
		silent, h := time.Since(c.silentSince), &c.editor.http1
		if h.method == "" && silent >= spareAfter || h.response.next == complete && silent >= restAfter {
			spare++
		}
	}
	return spare
}

// makeRoom shifts the connection's sequence numbers, if none of its packets can have passed unseen.
func (t *tap) makeRoom(c *connection) bool {
	if t.cannotShift != nil {
		c.request.result.Err, c.editor.unfit = fmt.Errorf("make room for a GOAWAY: %w", t.cannotShift), true
		return false
	}
	if passedBy, crowded := t.notePassedBy(); passedBy || crowded || c.mayHaveLapsed() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	err := t.table.Shift(ctx, &c.Flow, uint32(len(goAway)))
	if err != nil && !errors.Is(err, conntrack.ErrEntryLost) {
		c.editor.unfit = true
		return false
	}
	// Had the agent been stopped for long just now, a packet could have reached the client without the shift.
	if passedBy, _ := t.notePassedBy(); err != nil || passedBy || c.mayHaveLapsed() {
		t.cut(c)
		return false
	}
	return true
}

func (t *tap) cut(c *connection) {
	c.editor.unfit = true
	c.request.result.Cut++
	go t.asker.Reset(c.Flow)
}
