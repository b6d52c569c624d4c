package traffic

import (
	"context"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// lullWindow is the last stretch before the steps must stop, in which kept-alive connections that are
// still busy get closed between two requests, to spare them being cut in the middle of one.
const lullWindow = 15 * time.Second

// lulls closes them in two ways. Readings of the table show long pauses, in any number of connections.
// Pauses of a few milliseconds show only to a pool, which polls each connection and so holds some hundreds.
type lulls struct {
	mu   sync.Mutex
	due  step.Pace
	idle int
	// between counts, by entrance, what was closed between two requests, other than by the pools.
	between map[string]int

	// following is the deadline for which the entrances in pools are followed, until stop is called.
	following time.Time
	ctx       context.Context
	stop      context.CancelFunc
	pools     map[string]*disconnect.Pool
}

// close does nothing until a forced drain's window has begun.
func (l *lulls) close(ctx context.Context, watcher *Watcher, entrances []Entrance, deadlines step.Deadlines) {
	inWindow := deadlines.Forced && step.Passed(deadlines.StopBy(lullWindow))
	l.mu.Lock()
	if l.between == nil {
		l.between = map[string]int{}
	}
	if l.stop != nil && (!inWindow || !l.following.Equal(deadlines.Deadline)) {
		l.stop()
		for name := range l.pools {
			l.between[name] += l.pooled(name)
		}
		l.stop, l.pools = nil, nil
	}
	if !inWindow || len(entrances) == 0 {
		l.mu.Unlock()
		return
	}
	if l.stop == nil {
		l.following, l.pools = deadlines.Deadline, map[string]*disconnect.Pool{}
		l.ctx, l.stop = context.WithDeadline(ctx, deadlines.CloseBy())
	}
	for _, entrance := range entrances {
		if l.pools[entrance.Name] == nil {
			l.pools[entrance.Name] = watcher.ClosePooled(l.ctx, entrance, time.Now())
		}
	}
	due := l.due.Due(shortestInterval)
	l.mu.Unlock()
	if !due {
		return
	}
	closed, each := watcher.closeInLulls(ctx, entrances, deadlines.CloseBy())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle += closed.Idle
	for i, own := range each {
		l.between[entrances[i].Name] += own.Lull
	}
}

func (l *lulls) pooled(entrance string) (closed int) {
	if pool := l.pools[entrance]; pool != nil {
		closed, _ = pool.Closed()
	}
	return closed
}

// cut counts an entrance's connections that were closed between two requests. That was a guess, so they were in use.
func (l *lulls) cut(entrance string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.between[entrance] + l.pooled(entrance)
}

func (l *lulls) count() (idle, betweenRequests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, closed := range l.between {
		betweenRequests += closed
	}
	for entrance := range l.pools {
		betweenRequests += l.pooled(entrance)
	}
	return l.idle, betweenRequests
}
