package eviction

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// world is both ends of a Trigger.
type world struct {
	changed step.Signal

	mu          sync.Mutex
	node        *corev1.Node
	pods        []*corev1.Pod
	drains      drain.Snapshot
	podsChanged func()
	watch       context.Context
	heard       string
}

func (w *world) set(words string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.node, w.pods, w.drains = new(corev1.Node), nil, drain.Snapshot{}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "a", DeletionTimestamp: new(metav1.Now())}}
	for word := range strings.FieldsSeq(words) {
		switch word {
		case "cordon":
			w.node.Spec.Unschedulable = true
		case "own":
			w.node.Annotations = map[string]string{node.CordonedAnnotation: "now"}
		case "deleted":
			w.node.DeletionTimestamp = new(metav1.Now())
		case "evicting":
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "EvictionByEvictionAPI"}}
			fallthrough
		case "rollout":
			w.pods = append(w.pods, pod)
		case "draining":
			w.drains.Running = true
		case "held":
			w.drains.Notices = []trigger.Notice{{Source: trigger.Eviction}}
		default:
			w.node.Spec.Taints = append(w.node.Spec.Taints, corev1.Taint{Key: word})
		}
	}
	if w.changed.Wake(); w.podsChanged != nil {
		w.podsChanged()
	}
}

func locked[T any](w *world, value *T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *value
}

func (w *world) Notify(trigger.Notice)   { w.heard += "+" }
func (w *world) Withdraw(trigger.Source) { w.heard += "-" }

func TestWhatCountsAsAnotherToolsDrain(t *testing.T) {
	for states, want := range map[string]string{
		", cordon, ":                                        "-",
		", evicting, cordon rollout, ":                      "-",
		", cordon, cordon evicting, cordon, ":               "-+-",
		", cordon own evicting, ":                           "-",
		"cordon, cordon draining evicting, cordon evicting": "-",
		"cordon held, ":                                     "+-",
		", karpenter.sh/disrupted, deleted":                 "-+",
		", ToBeDeletedByClusterAutoscaler, ":                "-+-",
	} {
		synctest.Test(t, func(t *testing.T) {
			w := new(world)
			for i, state := range strings.Split(states, ",") {
				if w.set(state); i == 0 {
					go Trigger{
						Self: func() (*corev1.Node, error) { return locked(w, &w.node), nil }, SelfChanged: &w.changed,
						Drains: func() drain.Snapshot { return locked(w, &w.drains) },
						WatchPods: func(ctx context.Context, changed func()) func() ([]*corev1.Pod, error) {
							w.watch, w.podsChanged = ctx, changed
							return func() ([]*corev1.Pod, error) { return locked(w, &w.pods), nil }
						},
					}.Watch(t.Context(), w)
				}
				synctest.Wait()
			}
			if w.heard != want || !w.node.Spec.Unschedulable && w.watch != nil && w.watch.Err() == nil {
				t.Errorf("%q: got %q, want %q, and no watch of the pods without a cordon", states, w.heard, want)
			}
		})
	}
}
