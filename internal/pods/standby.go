package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// standbyAfter is how long a pod must have run without being Ready to be taken for a standby.
const standbyAfter = 45 * time.Second

// isStandby reports a pod whose containers have all run for so long, and that is not Ready for all that time.
func isStandby(pod *corev1.Pod, after time.Duration) bool {
	since, ready := kube.ReadySince(pod)
	if ready || pod.DeletionTimestamp != nil || isMarkedNotReady(pod) || len(pod.Status.ContainerStatuses) == 0 || time.Since(since) < after {
		return false
	}
	// The node controller makes the pods of a dead node not Ready, and leaves their containers as they were.
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready }) &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Running == nil || time.Since(c.State.Running.StartedAt.Time) < after
		})
}

// standbyPatience is longer for a workload that is slow to start.
func (mv *move) standbyPatience() time.Duration {
	return min(max(standbyAfter, 2*mv.startTakes), 2*standbyAfter)
}

// hasStandbys reports a workload in which only one pod was Ready when the drain began, beside others
// that ran. Those wait for it to go, and there is no quorum to keep.
func (w *workload) hasStandbys(pods []*corev1.Pod) bool {
	if w.standbys == nil {
		ready, waiting := 0, 0
		for _, pod := range pods {
			if kube.IsReady(pod) || isMarkedNotReady(pod) {
				ready++
			} else if pod.DeletionTimestamp == nil && !kube.IsFinished(pod) && pod.CreationTimestamp.Time.Before(w.deadlines.Start) {
				waiting++
			}
		}
		w.standbys = new(ready == 1 && waiting > 0)
	}
	return *w.standbys
}
