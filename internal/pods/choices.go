package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Choices are what somebody who requests a drain may ask for. The zero value asks for nothing.
type Choices struct {
	// Selector leaves the pods that it does not match where they are.
	Selector labels.Selector
	// GraceSeconds takes the place of each pod's own grace period.
	GraceSeconds int64
}

// LeavesOut is false for a pod that is detached, as its move has to finish.
func (c Choices) LeavesOut(pod *corev1.Pod) bool {
	return c.Selector != nil && !isDetached(pod) && !c.Selector.Matches(labels.Set(pod.Labels))
}

// EvictionRisks says whether a drain could evict a pod, and what would then be lost for good.
func EvictionRisks(pod *corev1.Pod) (movable, hasNoController, hasEmptyDir bool) {
	if whyStays(pod, step.Deadlines{Permanent: true, Start: time.Now()}) != noReasonToStay {
		return false, false, false
	}
	return true, ownerOf(pod) == nil, slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// HoldsDataInEmptyDir leaves out the volumes that are only for scratch.
func HoldsDataInEmptyDir(pod *corev1.Pod) bool { return localData(pod).emptyDir != "" }
