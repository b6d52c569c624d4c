//go:build lab

package e2e

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// podFates is what a watch saw happen to the pods.
type podFates struct {
	stage *stage

	mu    sync.Mutex
	pods  map[types.UID]*corev1.Pod
	fates map[types.UID]podFate
	// mostReady and dip are by app. A dip is how far the Ready pods fell below their most.
	mostReady, dip map[string]int
}

// podFate has when a pod was first seen so, or the zero time.
type podFate struct {
	// takenOut means that it was marked not Ready or lost its label app while it ran.
	takenOut, stopping time.Time
}

func (s *stage) watchFates() *podFates {
	s.t.Helper()
	f := &podFates{stage: s, pods: map[types.UID]*corev1.Pod{}, fates: map[types.UID]podFate{}, mostReady: map[string]int{}, dip: map[string]int{}}
	s.followPods(s.t.Context(), func(pod *corev1.Pod, _ bool) { f.see(pod) })
	return f
}

func (f *podFates) see(pod *corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pods[pod.UID] = pod
	fate, app := f.fates[pod.UID], pod.Labels["app"]
	switch {
	case pod.DeletionTimestamp != nil:
		fate.stopping = cmp.Or(fate.stopping, time.Now())
	case app == "" || metav1.HasAnnotation(pod.ObjectMeta, notReadyMark):
		fate.takenOut = cmp.Or(fate.takenOut, time.Now())
	}
	f.fates[pod.UID] = fate

	ready := 0
	for _, other := range f.pods {
		if other.Labels["app"] == app && kube.IsReady(other) {
			ready++
		}
	}
	f.mostReady[app] = max(f.mostReady[app], ready)
	f.dip[app] = max(f.dip[app], f.mostReady[app]-ready)
}

func (f *podFates) of(pod corev1.Pod) podFate {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fates[pod.UID]
}

func (f *podFates) mostDown(app string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dip[app]
}

// disrupted counts those of the pods that were taken out of their Services or stopped.
func (f *podFates) disrupted(pods ...corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return f.of(pod) == podFate{} }))
}

func (f *podFates) wantUntouched(pods ...corev1.Pod) {
	f.stage.t.Helper()
	for _, pod := range pods {
		if fate := f.of(pod); fate != (podFate{}) {
			f.stage.t.Errorf("%s: want it left alone; taken out of its Services: %t, stopped: %t", pod.Name, !fate.takenOut.IsZero(), !fate.stopping.IsZero())
		}
	}
}

func (f *podFates) awaitTakenOut(pod corev1.Pod) {
	f.stage.t.Helper()
	f.stage.eventually(time.Minute, pod.Name+" to leave its Services", func() error {
		return unless(!f.of(pod).takenOut.IsZero(), "it has not")
	})
}

// awaitStopping gives the pods this long together.
func (f *podFates) awaitStopping(within time.Duration, pods ...corev1.Pod) {
	f.stage.t.Helper()
	f.stage.eventually(within, "pods to be stopped", func() error {
		var running []string
		for _, pod := range pods {
			if f.of(pod).stopping.IsZero() {
				running = append(running, pod.Name)
			}
		}
		return unless(len(running) == 0, "%v still run", running)
	})
}
