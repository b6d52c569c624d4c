package pods

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// heldLabel puts a pod under a budget of the agent's own, which keeps other tools from evicting it.
const heldLabel = "nodeagent/held"

var meshSidecars = []string{"istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar"}

func (mv *move) servicesSelecting(labels map[string]string) []*kubeproxy.Service {
	return kubeproxy.Services(mv.services).Selecting(mv.pod.Namespace, labels)
}

// labelsToDrop chooses the labels without which no Service selects the pod, or says why it needs them.
func (mv *move) labelsToDrop(rules *rules) (drop []string, whyNot string) {
	whyNot = labelsNeededBy(mv.pod, rules)
	// Only the annotation, set to true, overrides what depends on the labels.
	insist := mv.boolAnnotation(LeaveServicesAnnotation, false)
	if whyNot != "" && !insist {
		return nil, whyNot
	}
	for {
		remaining := mv.servicesSelecting(without(mv.labels, drop...))
		if len(remaining) == 0 {
			return drop, ""
		}
		best, bestScore := "", -1
		for _, key := range slices.Sorted(maps.Keys(remaining[0].Selector)) {
			after := without(without(mv.labels, drop...), key)
			// The best label is safe, leaves the most Services, and among those leaves the budgets too.
			score := 2 * (len(remaining) - len(mv.servicesSelecting(after)))
			if !rules.hasBudget(after) {
				score++
			}
			if policy := affected(rules.policies, mv.labels, after); policy != "" {
				if whyNot, score = fmt.Sprintf("%s selects on its label %s", policy, key), 0; !insist {
					continue
				}
			}
			if score > bestScore {
				best, bestScore = key, score
			}
		}
		if best == "" {
			return nil, whyNot
		}
		drop = append(drop, best)
	}
}

// labelsNeededBy says what might break if the pod lost a label while it runs.
func labelsNeededBy(pod *corev1.Pod, rules *rules) string {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if slices.Contains(meshSidecars, container.Name) {
			return "its mesh may depend on its labels"
		}
		if container.Lifecycle != nil && container.Lifecycle.PreStop != nil && !prestop.IsInjected(pod, container) {
			return "it has a preStop hook of its own"
		}
	}
	if pod.Annotations["ambient.istio.io/redirection"] == "enabled" {
		return "its mesh may depend on its labels"
	}
	if rules.foreign != "" {
		return "the " + rules.foreign + " may depend on its labels"
	}
	return ""
}

// relabel changes the labels only while the pod is not Ready. The disruption controller recounts only the
// PodDisruptionBudgets that match a pod's new labels, so the old ones must have stopped counting it first.
func (mv *move) relabel(ctx context.Context, r route) error {
	held := r.hold && mv.hold(ctx)
	return mv.write(ctx, func(pod *corev1.Pod) (*corev1.Pod, error) {
		m, detached := markOf(pod)
		if !detached || len(r.drop) == 0 && !held {
			return pod, nil
		}
		if kube.IsReady(pod) {
			return nil, errReadyAgain
		}
		patch := newPatch(pod)
		removeLabels(pod, &patch, m, r.drop...)
		if held {
			patch.Labels[heldLabel] = new(string(pod.UID))
		}
		return mv.Client.Pods.Patch(ctx, pod.Namespace, pod.Name, kube.Patch{Metadata: patch})
	})
}

var errReadyAgain = errors.New("kubelet made the pod Ready again before its labels were changed")

// restoreLabels gives a detached pod back all but the label that detaches it.
func (mv *move) restoreLabels(ctx context.Context) error {
	if _, held := mv.pod.Labels[heldLabel]; !held && !isRelabelled(mv.pod) {
		return nil
	}
	if err := mv.dropHold(ctx); err != nil {
		return err
	}
	return mv.patch(ctx, func(pod *corev1.Pod, patch *kube.MetadataPatch) {
		m, detached := markOf(pod)
		if !detached {
			return
		}
		for key, value := range without(m.Labels, m.detachedBy()) {
			patch.Labels[key] = &value
			delete(m.Labels, key)
		}
		patch.Labels[heldLabel] = nil
		removeLabels(pod, patch, m)
	})
}

// hold makes the budget that heldLabel refers to. Once a replacement is Ready, the pod's own budget
// would let kubectl drain or Karpenter evict it in the middle of its last requests.
// The budget belongs to the pod, and goes with it.
func (mv *move) hold(ctx context.Context) bool {
	_, err := mv.Client.Budgets.Create(ctx, mv.pod.Namespace, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{
			Name:            holdName(mv.pod),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: mv.pod.Name, UID: mv.pod.UID}},
		},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{heldLabel: string(mv.pod.UID)}},
		},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		mv.Notes.Add(fmt.Sprintf("%s may be evicted by another tool before its requests end: %v", mv.name, err))
		return false
	}
	return true
}

func holdName(pod *corev1.Pod) string { return "nodeagent-" + string(pod.UID) }

// dropHold deletes the budget of a pod that is staying after all. There is usually none.
func (mv *move) dropHold(ctx context.Context) error {
	err := mv.Client.Budgets.Delete(ctx, mv.pod.Namespace, holdName(mv.pod), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) || isRefusal(err) {
		return nil
	}
	return err
}

func (mv *move) unhold(ctx context.Context) error {
	return mv.patch(ctx, func(pod *corev1.Pod, patch *kube.MetadataPatch) {
		if _, held := pod.Labels[heldLabel]; held {
			patch.Labels[heldLabel] = nil
		}
	})
}
