package hook

import (
	"context"
	"log/slog"
	"sync"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// podsPerReader bounds what a reader can pile up on a node where some pod is always terminating.
const podsPerReader = 250

// readers shares the readings of the connection table among the waiting pods. A reader ends with
// the last of its pods, and takes its notes and histories with it.
type readers struct {
	watch func(ctx context.Context, notes *step.Notes, changed func()) *traffic.Watcher
	log   *slog.Logger

	mu      sync.Mutex
	current *reader
}

type reader struct {
	*traffic.Watcher
	read  step.Signal
	notes step.Notes
	stop  context.CancelFunc

	joined, left int
}

func (all *readers) join(ctx context.Context) *reader {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.current == nil || all.current.joined == podsPerReader {
		r := &reader{notes: step.Notes{Log: all.log}}
		ctx, r.stop = context.WithCancel(ctx)
		r.Watcher = all.watch(ctx, &r.notes, r.read.Wake)
		all.current = r
	}
	all.current.joined++
	return all.current
}

func (all *readers) leave(r *reader) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if r.left++; r.left == r.joined {
		r.stop()
		if all.current == r {
			all.current = nil
		}
	}
}
