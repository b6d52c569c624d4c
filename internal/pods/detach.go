package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// DetachedMark is both a label, to find detached pods by, and an annotation that holds a mark.
// Both are written in the patch that detaches the pod, so no crash can leave a stray unmarked.
const DetachedMark = "nodeagent/detached"

// mark is what it takes to give a pod back to its ReplicaSet.
type mark struct {
	ReplicaSet string `json:"replicaSet"`
	// Labels are those that the agent removed.
	Labels map[string]string `json:"labels"`
	// By is the one whose loss detached the pod, if that is not pod-template-hash.
	By string `json:"by,omitempty"`
	// StandIn is the Deployment that stands in as its controller, as kubectl drain refuses a pod with none.
	StandIn types.UID `json:"controller,omitempty"`
}

func (m mark) detachedBy() string { return cmp.Or(m.By, appsv1.DefaultDeploymentUniqueLabelKey) }

func readMark(pod *corev1.Pod) (m mark, ok bool) {
	text, marked := pod.Annotations[DetachedMark]
	ok = marked && json.Unmarshal([]byte(text), &m) == nil && m.ReplicaSet != "" && m.Labels != nil
	return m, ok
}

// markOf returns the mark of a pod that no controller has adopted since.
func markOf(pod *corev1.Pod) (m mark, detached bool) {
	m, ok := readMark(pod)
	return m, ok && !m.isControlled(pod)
}

func (m mark) isControlled(pod *corev1.Pod) bool {
	controller := metav1.GetControllerOf(pod)
	return controller != nil && (m.StandIn == "" || controller.UID != m.StandIn)
}

// isRelabelled reports whether the pod has lost more labels than the one that detached it.
func isRelabelled(pod *corev1.Pod) bool {
	m, detached := markOf(pod)
	return detached && len(without(m.Labels, m.detachedBy())) > 0
}

// hasChangedHands reports whether somebody has adopted a detached pod, or orphaned one that was not.
func hasChangedHands(pod *corev1.Pod) bool {
	m, marked := readMark(pod)
	return marked == m.isControlled(pod)
}

func isDetached(pod *corev1.Pod) bool {
	_, detached := markOf(pod)
	return detached
}

// LabelsBefore returns the labels that the pod had before the agent changed any.
func LabelsBefore(pod *corev1.Pod) map[string]string {
	labels := without(pod.Labels, DetachedMark, heldLabel)
	if m, ok := markOf(pod); ok {
		maps.Copy(labels, m.Labels)
	}
	return labels
}

func without(labels map[string]string, keys ...string) map[string]string {
	rest := make(map[string]string, len(labels))
	for key, value := range labels {
		if !slices.Contains(keys, key) {
			rest[key] = value
		}
	}
	return rest
}

// detach makes the ReplicaSet start a replacement, while the Services keep the pod.
func (mv *move) detach(ctx context.Context) error {
	return mv.patch(ctx, func(pod *corev1.Pod, patch *kube.MetadataPatch) {
		controller := metav1.GetControllerOf(pod)
		if controller == nil || isDetached(pod) {
			return
		}
		m := mark{ReplicaSet: controller.Name, Labels: map[string]string{}}
		if key := mv.plan.detachBy; key != m.detachedBy() {
			m.By = key
		}
		// The pod keeps an owner, or a GitOps tool would prune it as a stray.
		owners := slices.Clone(pod.OwnerReferences)
		for i := range owners {
			if owners[i].UID == controller.UID {
				owners[i].Controller, owners[i].BlockOwnerDeletion = nil, nil
			}
		}
		if d := mv.workload.deployment; d != nil && mv.deadlines.ExternalEvictor {
			m.StandIn = d.UID
			owners = append(owners, metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: d.Name, UID: d.UID, Controller: new(true)})
		}
		removeLabels(pod, patch, m, m.detachedBy())
		patch.Labels[DetachedMark], patch.OwnerReferences = new("true"), &owners
	})
}

func removeLabels(pod *corev1.Pod, patch *kube.MetadataPatch, m mark, keys ...string) {
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok {
			m.Labels[key], patch.Labels[key] = value, nil
		}
	}
	encoded, _ := json.Marshal(m) // strings always encode
	patch.Annotations[DetachedMark] = new(string(encoded))
}

// reattach restores the pod's labels. Its ReplicaSet adopts it, and deletes the pod that is then
// one too many: one that is not Ready, if there is one.
func (mv *move) reattach(ctx context.Context) error {
	return mv.patch(ctx, func(pod *corev1.Pod, patch *kube.MetadataPatch) {
		m, marked := readMark(pod)
		if !marked || pod.DeletionTimestamp != nil {
			return // one that is stopping must not get back into its Services
		}
		for key, value := range m.Labels {
			if _, setByAnother := pod.Labels[key]; !setByAnother {
				patch.Labels[key] = &value
			}
		}
		if m.StandIn != "" {
			patch.OwnerReferences = new(slices.DeleteFunc(slices.Clone(pod.OwnerReferences), func(o metav1.OwnerReference) bool { return o.UID == m.StandIn }))
		}
		patch.Labels[DetachedMark], patch.Labels[heldLabel], patch.Annotations[DetachedMark] = nil, nil, nil
	})
}
