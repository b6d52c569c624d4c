package node

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Planned implements drain.Observer.
func (r *Reporter) Planned(drain api.Drain) {
	r.Events.OnNode(corev1.EventTypeNormal, "Draining",
		fmt.Sprintf("Draining within %s, as %s", time.Until(drain.Deadline).Round(time.Second), drain.Reason))
}

// Ended implements drain.Observer. It returns once the Event, the report and the conditions have been written.
func (r *Reporter) Ended(ctx context.Context, drain api.Drain) {
	kind := corev1.EventTypeNormal
	if drain.Outcome == api.Incomplete || drain.Outcome == api.Failed {
		kind = corev1.EventTypeWarning
	}
	r.Events.OnNode(kind, "DrainEnded", "The drain has ended: "+drain.Summary())
	if r.writeReport(ctx, drain) != nil {
		r.reportLost.Wake()
	}
	r.Events.Flush(ctx)
	want, _ := DrainConditions(r.Drains.Snapshot(), r.Recovery.Waiting() != "")
	r.Self.Follow(ctx, func(self *corev1.Node) bool {
		_, err := r.Self.Live()
		shown := Condition(self, want.Type)
		return err == nil && (shown.Status != want.Status || shown.Message != want.Message)
	})
}

// Undone implements drain.Observer.
func (r *Reporter) Undone() {
	r.Events.OnNode(corev1.EventTypeNormal, "DrainUndone", "The node is back in service")
}

// writeReport puts the report on the Node, where it can be read while the machine is off.
func (r *Reporter) writeReport(ctx context.Context, drain api.Drain) error {
	value := api.LastDrainValue(drain)
	if r.Self.Has(func(self *corev1.Node) bool { return self.Annotations[api.LastDrainAnnotation] == value }) {
		return nil
	}
	changes := map[string]*string{api.LastDrainAnnotation: &value}
	if history := r.Drains.Snapshot().History; len(history) > 0 {
		changes[api.HistoryAnnotation] = new(history.Value())
	}
	_, err := r.Self.Annotate(ctx, changes)
	return unlessDeleted(err)
}

// KeepReport writes a report that the API server missed, also one from before a reboot, until ctx ends.
func (r *Reporter) KeepReport(ctx context.Context) {
	_, _ = r.Self.Await(ctx)
	r.reportLost.Follow(ctx, func() bool {
		for backoff := (step.Backoff{First: time.Second, Longest: 5 * time.Minute}); ; {
			lost, last := r.reportLost.Next(), r.Drains.Snapshot().Last
			if last == nil || r.writeReport(ctx, *last) == nil || !step.Pause(ctx, lost, backoff.Next()) {
				return true
			}
		}
	})
}
