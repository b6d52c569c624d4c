package traffic

import (
	"context"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// lullWindow is the last stretch before the deadline, in which kept-alive connections that are
// still busy get closed between two requests, to spare them being cut in the middle of one.
const lullWindow = 15 * time.Second

// lulls closes them in two ways. The readings show the long lulls of any number of connections.
// Those of a few milliseconds take following each connection, which only some hundreds can be.
type lulls struct {
	mu   sync.Mutex
	due  step.Pace
	idle int
	// between counts, by gate, what was closed between two requests, other than by the pools.
	between map[string]int

	// following is the deadline for which the gates in pools are followed, until stop is called.
	following time.Time
	ctx       context.Context
	stop      context.CancelFunc
	pools     map[string]*conntrack.Pool
}

// close does nothing until a forced drain's window has begun.
func (l *lulls) close(ctx context.Context, watcher *Watcher, gates []Gate, budget step.Deadlines) {
	inWindow := budget.Forced && step.Passed(budget.StopBy(lullWindow))
	l.mu.Lock()
	if l.between == nil {
		l.between = map[string]int{}
	}
	if l.stop != nil && (!inWindow || !l.following.Equal(budget.Deadline)) {
		l.stop()
		for name := range l.pools {
			l.between[name] += l.pooled(name)
		}
		l.stop, l.pools = nil, nil
	}
	if !inWindow || len(gates) == 0 {
		l.mu.Unlock()
		return
	}
	if l.stop == nil {
		l.following, l.pools = budget.Deadline, map[string]*conntrack.Pool{}
		l.ctx, l.stop = context.WithDeadline(ctx, budget.CloseBy())
	}
	for _, gate := range gates {
		if l.pools[gate.Name] == nil {
			l.pools[gate.Name] = watcher.ClosePooled(l.ctx, gate, time.Now())
		}
	}
	due := l.due.Due(shortestInterval)
	l.mu.Unlock()
	if !due {
		return
	}
	gates = counting(gates)
	closed := watcher.closeInLulls(ctx, gates, budget.CloseBy())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle += closed.Idle
	for _, gate := range gates {
		l.between[gate.Name] += gate.closed.Lull
	}
}

func (l *lulls) pooled(gate string) (closed int) {
	if pool := l.pools[gate]; pool != nil {
		closed, _ = pool.Closed()
	}
	return closed
}

// cut counts a gate's connections that were closed between two requests. That was a guess, so they were in use.
func (l *lulls) cut(gate string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.between[gate] + l.pooled(gate)
}

func (l *lulls) count() (idle, betweenRequests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, closed := range l.between {
		betweenRequests += closed
	}
	for gate := range l.pools {
		betweenRequests += l.pooled(gate)
	}
	return l.idle, betweenRequests
}
