// Package eviction is the trigger for a drain that another tool has begun, such as kubectl drain or an autoscaler.
package eviction

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// autoscalerTaint is set just before cluster-autoscaler evicts. Karpenter's comes before it has new capacity, so that is no cue.
const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// Trigger follows the Node, and its pods while somebody else has it cordoned.
type Trigger struct {
	Self        func() (*corev1.Node, error)
	SelfChanged *step.Signal
	// WatchPods lasts until ctx ends.
	WatchPods func(ctx context.Context, changed func()) func() ([]*corev1.Pod, error)
	Drains    func() drain.Snapshot
}

// Watch implements trigger.Trigger.
func (t Trigger) Watch(ctx context.Context, inbox trigger.Inbox) {
	// The pods that an earlier agent saw being evicted have gone by now.
	evicting, reported := t.Drains().HeldBy(trigger.Eviction), "nothing yet"
	var pods *evictions
	defer func() { pods.stop() }()
	for ctx.Err() == nil {
		changed := t.SelfChanged.Next()
		var podsChanged <-chan struct{}
		if self, err := t.Self(); err == nil {
			_, ours := self.Annotations[node.CordonedAnnotation]
			cordoned := self.Spec.Unschedulable && !ours
			if evicting = evicting && cordoned; cordoned && !evicting {
				if pods == nil {
					pods = t.watchEvictions(ctx)
				}
				podsChanged = pods.changed.Next()
				evicting = pods.byOthers(t.Drains())
			} else {
				pods.stop()
				pods = nil
			}
			if reason := reasonOf(self, evicting); reason != reported {
				if reported = reason; reason == "" {
					inbox.Withdraw(trigger.Eviction)
				} else {
					inbox.Notify(trigger.Notice{Source: trigger.Eviction, Reason: reason})
				}
			}
		}
		select {
		case <-changed:
		case <-podsChanged:
		case <-ctx.Done():
		}
	}
}

func reasonOf(self *corev1.Node, evicting bool) string {
	switch {
	case self.DeletionTimestamp != nil:
		return "the Node is being deleted"
	case slices.ContainsFunc(self.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == autoscalerTaint }):
		return "cluster-autoscaler is removing the node"
	case evicting:
		return "the node is cordoned, and its pods are being evicted"
	}
	return ""
}

// evictions is a watch of the node's pods.
type evictions struct {
	items   func() ([]*corev1.Pod, error)
	changed step.Signal
	end     context.CancelFunc
	// own are the pods that were evicted during a drain of the agent's.
	own map[types.UID]bool
}

func (t Trigger) watchEvictions(ctx context.Context) *evictions {
	e := &evictions{own: map[types.UID]bool{}}
	ctx, e.end = context.WithCancel(ctx)
	e.items = t.WatchPods(ctx, e.changed.Wake)
	return e
}

func (e *evictions) stop() {
	if e != nil {
		e.end()
	}
}

func (e *evictions) byOthers(drains drain.Snapshot) bool {
	pods, _ := e.items() // the watch says when it has them
	for _, pod := range pods {
		if !isBeingEvicted(pod) || e.own[pod.UID] {
			continue
		}
		if drains.State() == api.InService {
			return true
		}
		e.own[pod.UID] = true
	}
	return false
}

// isBeingEvicted leaves out a pod that is only stuck, as on a finalizer.
func isBeingEvicted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) < time.Minute &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
		})
}
