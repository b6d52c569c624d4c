package node

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/step"
)

// headStart lets the other tool list the node's pods first: kubectl drain refuses to start if it
// finds a detached pod, which has no controller.
const headStart = time.Second

// Trigger follows other people's drains, by the cordon or the taint that they start with.
type Trigger struct {
	Self     *Self
	Settings config.Triggers
}

// Watch implements notice.Trigger.
func (t Trigger) Watch(ctx context.Context, inbox notice.Inbox) {
	reported := map[notice.Source]string{}
	level := func(source notice.Source, reason string) {
		if last, ok := reported[source]; ok && last == reason {
			return
		}
		reported[source] = reason
		if reason == "" {
			inbox.Withdraw(source)
		} else if step.Pause(ctx, nil, headStart) {
			inbox.Notify(notice.Notice{Source: source, Reason: reason})
		}
	}
	t.Self.Follow(ctx, func(node *corev1.Node) bool {
		level(notice.Cordon, t.cordonReason(node))
		level(notice.Taint, t.taintReason(node))
		return true
	})
}

func (t Trigger) cordonReason(node *corev1.Node) string {
	if _, ours := node.Annotations[CordonedAnnotation]; t.Settings.Cordon && node.Spec.Unschedulable && !ours {
		return "the node was cordoned"
	}
	return ""
}

func (t Trigger) taintReason(node *corev1.Node) string {
	for _, taint := range node.Spec.Taints {
		if slices.Contains(t.Settings.Taints, taint.Key) {
			return "the node has the taint " + taint.Key
		}
	}
	return ""
}
