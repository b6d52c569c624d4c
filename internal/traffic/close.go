package traffic

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/disconnect"
)

// Close ends flows of the entrances, so that their clients reconnect now. It does not wait for the Pacer.
// each has the part of each entrance, in their order.
func (w *Watcher) Close(ctx context.Context, entrances []Entrance, which disconnect.Selection) (all disconnect.Closed, each []disconnect.Closed, err error) {
	if len(entrances) > 0 {
		w.options.Pacer.AtOnce(func() { all, each, err = w.close(ctx, entrances, which) })
	}
	return all, each, err
}

// closeInLulls is repeated, so it waits for its turn. It gives up if that has not come in time, but
// finishes the resets that it has begun.
func (w *Watcher) closeInLulls(ctx context.Context, entrances []Entrance, beginBy time.Time) (all disconnect.Closed, each []disconnect.Closed) {
	waiting, cancel := context.WithDeadline(ctx, beginBy)
	defer cancel()
	// An error is dropped, as the step close tries again and reports what is left.
	_ = w.options.Pacer.InTurn(waiting, func() { all, each, _ = w.close(ctx, entrances, disconnect.FlowsInLull) })
	return all, each
}

func (w *Watcher) close(ctx context.Context, entrances []Entrance, which disconnect.Selection) (all disconnect.Closed, each []disconnect.Closed, err error) {
	if err := w.meterTurn.Acquire(ctx, 1); err != nil {
		return all, nil, err
	}
	defer w.meterTurn.Release(1)
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var targets []disconnect.Target
	each = make([]disconnect.Closed, len(entrances))
	for i, entrance := range entrances {
		for _, watch := range watchesOf([]Entrance{entrance}) {
			targets = append(targets, disconnect.Target{Watch: watch, Closed: &each[i]})
		}
	}
	all, err = w.options.Meter.Close(ctx, targets, which)
	return all, each, err
}

// ClosePooled has the entrance's kept-alive connections closed between two requests, from the given
// time until ctx ends. The entrance must go on being judged, as the readings find the connections.
func (w *Watcher) ClosePooled(ctx context.Context, entrance Entrance, from time.Time) *disconnect.Pool {
	pool := w.poolCloser.Open(ctx, from)
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.entrances[entrance.Name]; entry != nil {
		entry.entrance.pool = pool
	}
	return pool
}
