package disconnect

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	// maxFollowed bounds the time between two readings of a flow. Others take the place of those that end.
	maxFollowed = 256
	// minShare is what a Pool gets when others have taken all that, up to as many again in all.
	minShare = 16
	// maxIrregular bounds what a Pool remembers of flows that are not to be closed.
	maxIrregular = 4096
)

// PoolCloser resets kept-alive TCP connections between two requests. A busy pool reuses a connection
// within milliseconds, so each is read by itself about that often. Only those that have shown nothing
// but plain exchanges of one request and one answer are touched. As with any close by a server, a
// request that the client sends within the same round trip is lost.
//
// It never scans the table: a Meter's readings hand it the flows, through Pool.Offer.
type PoolCloser struct {
	pacer *conntrack.Pacer

	// mu also guards the Pools.
	mu sync.Mutex
	// taken has the flows that are offered or followed. A follower runs while there are any.
	taken   map[conntrack.Tuple]bool
	offered []*pooledFlow
}

// NewPoolCloser returns one whose work counts against the pacer's share of the processor.
func NewPoolCloser(pacer *conntrack.Pacer) *PoolCloser {
	return &PoolCloser{pacer: pacer, taken: map[conntrack.Tuple]bool{}}
}

// Pool is the connections of one pod or entrance that are to be closed.
type Pool struct {
	closer *PoolCloser
	ctx    context.Context
	from   time.Time

	irregular map[conntrack.Tuple]bool
	taken     int
	closed    int
	err       error
}

// Open returns a Pool whose connections are studied from now, and closed from the given time until ctx ends.
func (c *PoolCloser) Open(ctx context.Context, from time.Time) *Pool {
	return &Pool{closer: c, ctx: ctx, from: from, irregular: map[conntrack.Tuple]bool{}}
}

// Closed counts the connections so far. After an error no more are closed.
func (p *Pool) Closed() (int, error) {
	p.closer.mu.Lock()
	defer p.closer.mu.Unlock()
	return p.closed, p.err
}

func (p *Pool) hasEnded() bool { return p.ctx.Err() != nil }

type pooledFlow struct {
	exchanges
	pool   *Pool
	query  conntrack.Query
	readAt time.Time
}

// Offer has the flow followed, if it can be and there is room. It is for a Watch's OnInUse.
func (p *Pool) Offer(f *conntrack.Flow, now time.Time) {
	// The order of a picked-up flow's ends is unknown, and with it who asks.
	if !f.Established() || !f.HasCounters || f.PickedUp() {
		return
	}
	c := p.closer
	c.mu.Lock()
	defer c.mu.Unlock()
	hasRoom := len(c.taken) < maxFollowed || p.taken < minShare && len(c.taken) < 2*maxFollowed
	if !hasRoom || c.taken[f.Orig] || p.irregular[f.Orig] || p.err != nil || p.hasEnded() {
		return
	}
	if len(c.taken) == 0 {
		follower := &follower{closer: c}
		if p.err = follower.resetter.open(conntrack.TCP); p.err != nil {
			follower.resetter.release()
			return
		}
		go follower.run()
	}
	c.taken[f.Orig] = true
	p.taken++
	c.offered = append(c.offered, &pooledFlow{exchanges: exchanges{Flow: *f, movedAt: now}, pool: p, query: f.Query(), readAt: now})
}

// swap gives back the flows that are done with, and takes the new ones. With none left, the follower must end.
func (c *PoolCloser) swap(done []*pooledFlow, err error) (offered []*pooledFlow, anyLeft bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range done {
		delete(c.taken, f.Orig)
		f.pool.taken--
		f.pool.err = cmp.Or(f.pool.err, err)
		if f.irregular && len(f.pool.irregular) < maxIrregular {
			f.pool.irregular[f.Orig] = true
		}
	}
	offered, c.offered = c.offered, nil
	return offered, len(c.taken) > 0
}

func (p *Pool) count() {
	p.closer.mu.Lock()
	defer p.closer.mu.Unlock()
	p.closed++
}
