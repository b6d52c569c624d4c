package agent

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
)

// observer implements drain.Observer.
type observer struct{ *agent }

func (o observer) Planned(drain api.Drain) {
	o.draining.Store(o.exempt() == "")
	o.shutdown.PublishDeadline(drain.Deadline)
	o.signalPlanned(drain)
	o.events.OnNode(corev1.EventTypeNormal, "Draining",
		fmt.Sprintf("Draining within %s, as %s", time.Until(drain.Deadline).Round(time.Second), drain.Reason))
}

func (o observer) Ended(ctx context.Context, drain api.Drain) {
	o.shutdown.PublishDeadline(time.Time{})
	kind := corev1.EventTypeNormal
	if drain.Outcome == api.Incomplete || drain.Outcome == api.Failed {
		kind = corev1.EventTypeWarning
	}
	o.events.OnNode(kind, "DrainEnded", "The drain has ended: "+drain.Summary())
	defer o.publishReport(ctx, drain)()
	o.signalEnded(ctx, drain)
	o.events.Flush(ctx)
	o.awaitConditions(ctx)
}

func (o observer) Undone() {
	o.draining.Store(false)
	o.latest.Store(nil)
	o.events.OnNode(corev1.EventTypeNormal, "DrainUndone", "The node is back in service")
	debug.FreeOSMemory()
}
