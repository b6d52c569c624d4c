package pods

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

func (mv *move) awaitsMembers() bool {
	return mv.workload.statefulSet != nil && (mv.plan.Method == OneAtATime || mv.plan.reason == keepsData) && mv.boolAnnotation(AwaitMembersAnnotation, true)
}

// awaitMembers lets a member of a StatefulSet go only when every other is Ready, so that a quorum
// never has two down at once.
func (mv *move) awaitMembers(p pass) (string, error) {
	w := mv.workload
	members, err := w.siblings.Items()
	if err != nil {
		return "the list of its StatefulSet's pods", nil //nolint:nilerr // the watch tries again by itself
	}
	w.hasStandbys(members) // before any member goes
	// A member that is not Ready, or is marked so, is out of the quorum already. One that must stop
	// soon whatever the others do should leave its Services first.
	if !kube.IsReady(mv.pod) || mv.outOfTime(p) && len(mv.services) > 0 {
		return "", nil
	}
	if first := w.nextMember(); first != mv {
		return first.name + " to go first", nil
	}
	w.reload(p)
	switch down := w.memberDown(members, mv, mv.standbyPatience()); {
	case down == "":
		return "", nil
	case mv.plan.Pinned != "" && w.isPinned(p, down):
		// That one is not coming back while the node is away, so there is nothing to wait for.
		return mv.stay(pinnedAndMemberDown, down), nil
	default:
		return refusalByMember(down).waiting, nil
	}
}

// nextMember returns the highest ordinal that has yet to go. Those that are pinned or protected go last.
func (w *workload) nextMember() *move {
	var pinned *move
	for _, mv := range w.moves {
		switch {
		case mv.phase == done || mv.released || mv.isEvicted() || mv.plan.Method == Stay || !mv.serves():
		case mv.plan.Pinned == "" && !mv.isProtected():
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
			claim, _ := w.pinnedBy(p, pod) // asked again soon
			return claim != ""
		}
	}
	return false
}

// memberDown names another member that is missing, joining or leaving.
func (w *workload) memberDown(pods []*corev1.Pod, except *move, standbyAfter time.Duration) string {
	ready := map[string]bool{}
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, w.statefulSet) {
			_, promised := w.promised.Load(pod.UID) // a watch may not show that yet
			ready[pod.Name] = kube.IsReady(pod) && !promised || w.hasStandbys(pods) && isStandby(pod, standbyAfter)
		}
	}
	first := 0
	if ordinals := w.statefulSet.Spec.Ordinals; ordinals != nil {
		first = int(ordinals.Start)
	}
	for ordinal := first; ordinal < first+w.replicas(); ordinal++ {
		if name := fmt.Sprintf("%s-%d", w.statefulSet.Name, ordinal); !ready[name] && name != except.pod.Name {
			return name
		}
	}
	return ""
}

func refusalByMember(down string) refusal {
	return refusal{by: "the member " + down + ", which is not Ready", waiting: "the member " + down + " to be Ready"}
}

func (w *workload) isHere(name string) bool {
	return slices.ContainsFunc(w.moves, func(mv *move) bool { return mv.pod.Name == name })
}
