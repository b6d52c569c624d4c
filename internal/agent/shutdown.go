package agent

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/step"
)

// shutdownHold passes the shutdown trigger's notices on, and knows whether one is being held.
type shutdownHold struct {
	notice.Inbox
	holding atomic.Bool
	changed step.Signal
}

func (h *shutdownHold) Notify(n notice.Notice) {
	release := n.Release
	n.Release = func() {
		release()
		h.set(false)
	}
	h.set(true)
	h.Inbox.Notify(n)
}

func (h *shutdownHold) Withdraw(source notice.Source) {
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

const kubeletWarning = "kubelet's graceful node shutdown is on, and stops pods on a power-off before their traffic has left: " +
	"set shutdownGracePeriod and shutdownGracePeriodCriticalPods to 0s in kubelet's configuration"

func (a *agent) warnOfKubelet(ctx context.Context) {
	for warned := false; ; {
		changed := a.shutdownChanged.Next()
		inhibits := a.shutdown.Status().KubeletInhibits
		if inhibits && !warned {
			a.Log.Warn(kubeletWarning)
			a.events.OnNode(corev1.EventTypeWarning, "KubeletGracefulShutdown", kubeletWarning)
		}
		if warned = inhibits; !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
}
