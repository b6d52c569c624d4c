package traffic

import (
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/disconnect"
)

// Close ends flows of the entrances, so that their clients reconnect now. It does not wait for the Pacer.
func (w *Watcher) Close(ctx context.Context, entrances []Entrance, which disconnect.Selection) (closed disconnect.Closed, err error) {
	if len(entrances) > 0 {
		w.options.Pacer.AtOnce(func() { closed, err = w.close(ctx, entrances, which) })
	}
	return closed, err
}

// closeInLulls is repeated, so it waits for its turn. It gives up if that has not come in time, but
// finishes the resets that it has begun.
func (w *Watcher) closeInLulls(ctx context.Context, entrances []Entrance, beginBy time.Time) (closed disconnect.Closed) {
	waiting, cancel := context.WithDeadline(ctx, beginBy)
	defer cancel()
	// An error is dropped, as the step close tries again and reports what is left.
	_ = w.options.Pacer.InTurn(waiting, func() { closed, _ = w.close(ctx, entrances, disconnect.FlowsInLull) })
	return closed
}

func (w *Watcher) close(ctx context.Context, entrances []Entrance, which disconnect.Selection) (disconnect.Closed, error) {
	if err := w.meterTurn.Acquire(ctx, 1); err != nil {
		return disconnect.Closed{}, err
	}
	defer w.meterTurn.Release(1)
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var targets []disconnect.Target
	for _, entrance := range entrances {
		for _, watch := range watchesOf([]Entrance{entrance}) {
			targets = append(targets, disconnect.Target{Watch: watch, Closed: entrance.closed})
		}
	}
	return w.options.Meter.Close(ctx, targets, which)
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

// counting returns the entrances with counters of their own for one Close.
func counting(entrances []Entrance) []Entrance {
	entrances = slices.Clone(entrances)
	for i := range entrances {
		entrances[i].closed = new(disconnect.Closed)
	}
	return entrances
}
