// Package cordon is the trigger for the cordon or the taint with which another tool starts its drain.
package cordon

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// headStart lets the other tool list the node's pods first: kubectl drain refuses to start if it
// finds a detached pod, which has no controller.
const headStart = time.Second

// Karpenter sets its taint before it starts the new node, and deletes this Node once that is Ready.
const (
	karpenterTaint     = "karpenter.sh/disrupted"
	karpenterMayGiveUp = "the node has the taint " + karpenterTaint
)

// Trigger follows the Node's cordon and taints.
type Trigger struct {
	// Self is a *node.Self.
	Self interface {
		Get() (*corev1.Node, error)
		Follow(ctx context.Context, visit func(*corev1.Node) bool)
	}
	Settings config.Triggers
}

// Watch implements trigger.Trigger.
func (t Trigger) Watch(ctx context.Context, inbox trigger.Inbox) {
	var reported map[trigger.Source]string
	t.Self.Follow(ctx, func(node *corev1.Node) bool {
		reasons := t.reasons(node)
		if reported != nil && maps.Equal(reasons, reported) {
			return true
		}
		if len(reported) == 0 && len(reasons) > 0 {
			if !step.Pause(ctx, nil, headStart) {
				return false
			}
			if fresh, err := t.Self.Get(); err == nil {
				reasons = t.reasons(fresh)
			}
		}
		// Notices go first, so that a drain is not undone when one mark takes the place of another.
		sources := []trigger.Source{trigger.Cordon, trigger.Taint}
		for _, source := range sources {
			if reason := reasons[source]; reason != "" && reason != reported[source] {
				inbox.Notify(trigger.Notice{Source: source, Reason: reason, Tentative: reason == karpenterMayGiveUp})
			}
		}
		for _, source := range sources {
			if reasons[source] == "" && (reported == nil || reported[source] != "") {
				inbox.Withdraw(source)
			}
		}
		reported = reasons
		return true
	})
}

// reasons never counts the agent's own cordon, or a drain would keep itself going.
func (t Trigger) reasons(self *corev1.Node) map[trigger.Source]string {
	reasons := map[trigger.Source]string{}
	_, ours := self.Annotations[node.CordonedAnnotation]
	theirs := self.Spec.Unschedulable && !ours
	if t.Settings.Cordon && theirs {
		reasons[trigger.Cordon] = "the node was cordoned"
	}
	for _, taint := range self.Spec.Taints {
		if slices.Contains(t.Settings.Taints, taint.Key) && (taint.Key != corev1.TaintNodeUnschedulable || theirs) {
			reasons[trigger.Taint] = "the node has the taint " + taint.Key
			if taint.Key != karpenterTaint {
				break
			}
			if self.DeletionTimestamp != nil {
				reasons[trigger.Taint] += ", and is being deleted"
			}
		}
	}
	return reasons
}
