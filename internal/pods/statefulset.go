package pods

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// awaitMembers lets a member of a StatefulSet go only when every other is Ready, so that a quorum
// never has two down at once.
func (mv *move) awaitMembers(p pass) (string, error) {
	w := mv.workload
	if mv.plan.Pinned != "" {
		mv.Notes.Add(fmt.Sprintf("%s cannot run elsewhere, as its volume %s is on this node: it is down until the node returns", mv.name, mv.plan.Pinned))
	}
	// A member that is down already costs the quorum nothing.
	if !kube.IsReady(mv.pod) {
		return "", nil
	}
	if first := w.nextMember(); first != mv {
		return first.name + " to go first", nil
	}
	w.reload(p)
	down, err := w.memberDown(mv)
	switch {
	case err != nil:
		return "the list of its StatefulSet's pods", nil //nolint:nilerr // the watch tries again by itself
	case down == "":
		return "", nil
	case mv.plan.Pinned != "" && w.isPinned(p, down):
		// That one is not coming back while the node is away, so there is nothing to wait for.
		mv.plan, mv.next = Plan{Method: Stay, Why: "it cannot run elsewhere, and " + down + " is down already"}, 0
		mv.Changed()
	}
	return "the member " + down + " to be Ready", nil
}

// nextMember returns the highest ordinal that has yet to go. Those that cannot come back go last.
func (w *workload) nextMember() *move {
	var pinned *move
	for _, mv := range w.moves {
		switch {
		case mv.done || mv.released || mv.evicted || mv.plan.Method == Stay || !kube.IsReady(mv.pod):
		case mv.plan.Pinned == "":
			return mv
		case pinned == nil:
			pinned = mv
		}
	}
	return pinned
}

// isPinned also knows a member that was evicted before the agent restarted: it finds no node.
func (w *workload) isPinned(p pass, name string) bool {
	if slices.ContainsFunc(w.moves, func(mv *move) bool { return mv.pod.Name == name && mv.plan.Pinned != "" }) {
		return true
	}
	pods, _ := w.siblings.Items()
	for _, pod := range pods {
		if _, unschedulable := whyUnschedulable(pod); unschedulable && pod.Name == name && w.pinnedDue.Due(reloadInterval) {
			claim, _ := w.pinningVolume(p, pod) // asked again soon
			return claim != ""
		}
	}
	return false
}

// memberDown names another member that is missing, joining or leaving.
func (w *workload) memberDown(except *move) (string, error) {
	pods, err := w.siblings.Items()
	if err != nil {
		return "", err
	}
	ready := map[string]bool{}
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, w.statefulSet) {
			ready[pod.Name] = kube.IsReady(pod) && !w.wasEvicted(pod)
		}
	}
	first := 0
	if ordinals := w.statefulSet.Spec.Ordinals; ordinals != nil {
		first = int(ordinals.Start)
	}
	for ordinal := first; ordinal < first+w.replicas(); ordinal++ {
		if name := fmt.Sprintf("%s-%d", w.statefulSet.Name, ordinal); !ready[name] && name != except.pod.Name {
			return name, nil
		}
	}
	return "", nil
}

// wasEvicted covers the moment before the watch shows the eviction.
func (w *workload) wasEvicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(w.moves, func(mv *move) bool { return mv.pod.UID == pod.UID && mv.evicted })
}
