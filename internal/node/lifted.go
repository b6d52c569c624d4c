package node

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	cordonLifted = "somebody has uncordoned the node"
	labelLifted  = "somebody has removed the label that excludes the node from balancers"
)

// Lifted says which of the marks that a drain rests on is gone, whoever had set it, or returns nothing.
func (s *Self) Lifted(drain api.Drain) string {
	node, err := s.Live()
	// These steps end with an empty text only if they have set their mark.
	restsOn := func(name string) bool {
		return slices.ContainsFunc(drain.Steps, func(st api.Step) bool { return st.Name == name && st.State == step.StateDone && st.Text == "" })
	}
	switch {
	case err != nil:
	case restsOn("cordon") && !node.Spec.Unschedulable && !s.uncordoned.Load():
		return cordonLifted
	case restsOn("label") && !IsExcluded(node):
		return labelLifted
	}
	return ""
}

// LiftedOwn says which of the agent's own marks has gone and left its annotation, or returns nothing.
func LiftedOwn(node *corev1.Node) string {
	switch cordoned, excluded := Marks(node); {
	case cordoned && !node.Spec.Unschedulable:
		return cordonLifted
	case excluded && !IsExcluded(node):
		return labelLifted
	}
	return ""
}

// Disown removes the annotation of a mark that somebody has lifted, or lifted and set again, so that
// no later mark passes for the agent's. It says which that was, or returns nothing.
func (s *Self) Disown(ctx context.Context) (lifted string, err error) {
	err = s.change(ctx, func(node *corev1.Node, patch *kube.Patch) {
		lifted = ""
		if _, noted := node.Annotations[ExcludedAnnotation]; noted && !ownsLabel(node) {
			// Another value that excludes has left no gap.
			if patch.Metadata.Annotations[ExcludedAnnotation] = nil; !IsExcluded(node) || node.Labels[corev1.LabelNodeExcludeBalancers] == "true" {
				lifted = labelLifted
			}
		}
		if _, noted := node.Annotations[CordonedAnnotation]; noted && !ownsCordon(node) {
			patch.Metadata.Annotations[CordonedAnnotation], lifted = nil, cordonLifted
		}
	})
	return lifted, err
}

// withdrawalFirst lets an uncordon that withdraws the trigger cancel the drain, and not fail it.
const withdrawalFirst = 500 * time.Millisecond

// FollowMarks tells the drain when somebody lifts the cordon or the label. With no mark on the Node it makes no call.
func (s *Self) FollowMarks(ctx context.Context, drains *drain.Drainer) {
	// What happened while no agent ran shows only in a fresh read.
	for unread := true; ctx.Err() == nil; {
		nodeChanged, drainChanged := s.Changed.Next(), drains.Changed().Next()
		var retry <-chan time.Time
		if node, err := s.Live(); err == nil {
			cordoned, excluded := Marks(node)
			lifted, disowned := s.Lifted(drains.Snapshot().Drain), ""
			if LiftedOwn(node) != "" || unread && (cordoned || excluded) {
				disowned, err = s.Disown(ctx)
			}
			if unread = err != nil; unread {
				nodeChanged, retry = nil, time.After(5*time.Second)
			}
			if lifted+disowned != "" && step.Pause(ctx, nil, withdrawalFirst) {
				drains.Recheck(disowned)
			}
		}
		select {
		case <-nodeChanged:
		case <-drainChanged:
		case <-retry:
		case <-ctx.Done():
		}
	}
}
