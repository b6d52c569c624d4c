package pods

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Method is how a pod is moved.
type Method string

// The methods.
const (
	ReplaceFirst Method = "replace first"
	OneAtATime   Method = "one at a time"
	Evict        Method = "evict"
	Stay         Method = "stay"
)

// Plan is what will happen to a pod.
type Plan struct {
	Method Method
	// Why completes "as ...": why the pod stays, or why it is not replaced first.
	Why string
	// Drop is the labels that the pod loses in order to leave its Services.
	Drop []string
	// KeepsLabels says why a pod that is replaced first cannot be taken out of its Services.
	KeepsLabels string
	// Pinned names the volume that ties a StatefulSet's member to this node.
	Pinned string
}

const noController = "it has no controller to bring it back"

// whyStays needs no call. It returns nothing for a pod that goes.
func whyStays(pod *corev1.Pod, budget step.Budget) string {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch owner := ownerOf(pod); {
	case mirror:
		return "it is a static pod"
	case kube.IsFinished(pod):
		return "it has finished"
	case owner == nil && !budget.ForGood:
		return noController
	case owner != nil && owner.Kind == "DaemonSet":
		return "it belongs to a DaemonSet"
	case toleratesCordon(pod) && pod.CreationTimestamp.After(budget.Start.Add(-time.Second)):
		return "it tolerates the cordon, and would only come back"
	}
	return ""
}

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == corev1.TaintNodeUnschedulable || t.Key == "" && t.Operator == corev1.TolerationOpExists) &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// systemCritical is the priority of system-cluster-critical.
const systemCritical = 2_000_000_000

func goesLast(pod *corev1.Pod) bool {
	noDisrupt, set := pod.Annotations["karpenter.sh/do-not-disrupt"]
	return pod.Spec.Priority != nil && *pod.Spec.Priority >= systemCritical ||
		set && noDisrupt != "false" ||
		pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
}

// ownerOf returns the pod's controller, or the ReplicaSet that it was detached from.
func ownerOf(pod *corev1.Pod) *metav1.OwnerReference {
	if mark, ok := markOf(pod); ok {
		return &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: mark.ReplicaSet}
	}
	return metav1.GetControllerOf(pod)
}

func (mv *move) decide(ctx context.Context) (Plan, error) {
	plan, err := mv.choose(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		// Asking again would not help, and a plain eviction needs none of it.
		return Plan{Method: Evict, Why: err.Error()}, nil
	}
	return plan, err
}

func (mv *move) choose(ctx context.Context) (Plan, error) {
	w := mv.workload
	if err := w.load(ctx); err != nil {
		return Plan{}, err
	}
	// Only a move that may wait for its siblings pays for a watch.
	if w.statefulSet != nil || w.deployment != nil && (len(mv.services) > 0 || isDetached(mv.pod)) {
		w.watchSiblings()
	}
	switch {
	case w.statefulSet != nil:
		pinned, err := mv.pinningVolume(ctx, mv.pod)
		if apierrors.IsForbidden(err) {
			err = nil // the order matters more than knowing of the volume
		}
		return Plan{Method: OneAtATime, Why: "it belongs to a StatefulSet", Pinned: pinned}, err
	case w.deployment == nil:
		return Plan{Method: Evict, Why: "it does not belong to a Deployment"}, nil
	}
	rules, err := mv.policies.in(ctx, mv.Client, mv.pod.Namespace)
	if err != nil {
		return Plan{}, err
	}
	if !isDetached(mv.pod) {
		if why, err := mv.whyNotReplaced(ctx, rules); why != "" || err != nil {
			return Plan{Method: Evict, Why: why}, err
		}
	}
	plan := Plan{Method: ReplaceFirst}
	plan.Drop, plan.KeepsLabels = mv.labelsToDrop(rules)
	return plan, nil
}

func (mv *move) whyNotReplaced(ctx context.Context, rules *rules) (string, error) {
	strategy := mv.workload.deployment.Spec.Strategy
	withoutHash := without(mv.labels, appsv1.DefaultDeploymentUniqueLabelKey)
	switch {
	case !mv.boolAnnotation(ReplaceFirstAnnotation, mv.Settings.ReplaceFirst):
		return "replacing first is turned off", nil
	case len(mv.services) == 0:
		return "it is behind no Service", nil
	case !kube.IsReady(mv.pod):
		return "it is not Ready", nil
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment's strategy is Recreate", nil
	case strategy.RollingUpdate != nil && forbidsSurge(strategy.RollingUpdate.MaxSurge):
		return "its Deployment has a maxSurge of 0", nil
	case mv.labels[appsv1.DefaultDeploymentUniqueLabelKey] == "":
		return "it has no pod-template-hash label to detach it by", nil
	case len(mv.servicesSelecting(withoutHash)) < len(mv.services):
		return "a Service selects on its pod-template-hash", nil
	}
	for _, affected := range []string{rules.budgetAffected(mv.labels, withoutHash), rules.policyAffected(mv.labels, withoutHash)} {
		if affected != "" {
			return affected + " selects on its pod-template-hash", nil
		}
	}
	claim, err := mv.singleAttachClaim(ctx)
	if claim != "" {
		return fmt.Sprintf("its volume %s attaches to one node at a time", claim), nil
	}
	return "", err
}

func forbidsSurge(surge *intstr.IntOrString) bool {
	extra, err := intstr.GetScaledValueFromIntOrPercent(surge, 100, true)
	return err == nil && extra == 0
}
