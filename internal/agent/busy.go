package agent

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

type drainView interface {
	Current() (drain api.Drain, running bool)
	Changed() <-chan struct{}
}

func (a *agent) busy() (done func()) {
	if a.Busy == nil {
		return func() {}
	}
	return a.Busy()
}

// beBusyInDrains counts each drain as one job, from its start to its end.
func (a *agent) beBusyInDrains(ctx context.Context, drains drainView) {
	for awaitRunning(ctx, drains, true) {
		done := a.busy()
		awaitRunning(ctx, drains, false)
		done()
	}
}

// awaitRunning is false if ctx ends first.
func awaitRunning(ctx context.Context, drains drainView, want bool) bool {
	for ctx.Err() == nil {
		changed := drains.Changed()
		if _, running := drains.Current(); running == want {
			return true
		}
		step.Pause(ctx, changed, time.Hour)
	}
	return false
}
