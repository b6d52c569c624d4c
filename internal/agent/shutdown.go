package agent

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// shutdownHold passes the shutdown trigger's notices on, and knows whether one is being held.
type shutdownHold struct {
	trigger.Inbox
	holding atomic.Bool
	changed step.Signal
}

func (h *shutdownHold) Notify(n trigger.Notice) {
	release := n.Release
	n.Release = func() {
		release()
		h.set(false)
	}
	h.set(true)
	h.Inbox.Notify(n)
}

func (h *shutdownHold) Withdraw(source trigger.Source) {
	h.set(false)
	h.Inbox.Withdraw(source)
}

func (h *shutdownHold) set(holding bool) {
	h.holding.Store(holding)
	h.changed.Wake()
}

// outlast waits out a shutdown's drain. The SIGTERM may be from kubelet's own graceful shutdown,
// and then no other agent will start.
func (h *shutdownHold) outlast(log *slog.Logger) {
	if h.holding.Load() {
		log.Info("asked to stop in a shutdown: finishing the drain first")
	}
	for changed := h.changed.Next(); h.holding.Load(); changed = h.changed.Next() {
		<-changed
	}
}

func (a *agent) watchShutdown(ctx context.Context, inbox trigger.Inbox) {
	if a.holdsShutdowns() {
		a.shutdown.SetTimeout(a.timeout(trigger.Shutdown))
	} else if err := inhibit.StandDown(a.RunDir); err != nil {
		a.Log.Warn("the keeper may still hold a shutdown", "cause", err)
	}
	if a.Config.Triggers.Shutdown {
		a.shutdown.Watch(ctx, inbox)
	} else {
		inbox.Withdraw(trigger.Shutdown)
	}
}

// triedForLock is true once the agent has the lock, knows why not, or wants none.
func (a *agent) triedForLock() bool {
	status := a.shutdown.Status()
	return !a.holdsShutdowns() || status.Held || status.Pending || status.Problem != ""
}

func (a *agent) awaitFirstLook(ctx context.Context) {
	for {
		if changed := a.shutdownChanged.Next(); a.triedForLock() || !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
}
