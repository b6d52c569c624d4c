package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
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
	// Fix is set for a pod that stays though it should leave.
	Fix string
	// Pinned says what ties the pod to this node, and completes "as ...".
	Pinned string

	// reason is set for a pod that stays.
	reason     reason
	protection protection
	// detachBy is the label whose loss makes its ReplicaSet start a replacement.
	detachBy string
}

// whyStays gives the reasons that need no call to the API server.
func whyStays(pod *corev1.Pod, deadlines step.Deadlines) reason {
	switch owner := ownerOf(pod); {
	case isMirror(pod):
		return staticPod
	case kube.IsFinished(pod):
		return finishedPod
	case owner == nil && !deadlines.Permanent:
		return noController
	case owner != nil && owner.Kind == "DaemonSet":
		return daemonSetPod
	case toleratesCordon(pod) && pod.CreationTimestamp.After(deadlines.Start.Add(-time.Second)):
		return comesBack
	}
	return noReasonToStay
}

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// planAfresh settles what needs no call, and leaves any other pod to decide.
func (mv *move) planAfresh(deadlines step.Deadlines) {
	why := whyStays(mv.pod, deadlines)
	switch {
	case why == noReasonToStay && deadlines.ByOthers && !isDetached(mv.pod):
		why = leftToEvictor
	case (why == noReasonToStay || why == noController) && mv.Choices().LeavesOut(mv.pod):
		why = notSelected
	case why == noReasonToStay && mv.cameBack && !isDetached(mv.pod):
		why = keepsComingBack
	}
	if mv.plan = (Plan{}); why != noReasonToStay {
		mv.plan = why.plan("")
	}
	if why == noController {
		mv.plan.protection = mv.findProtection()
	}
	mv.startOver()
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
	return pod.Spec.Priority != nil && *pod.Spec.Priority >= systemCritical || askedNotToStop(pod) != unprotected
}

// ownerOf returns the pod's controller, or the ReplicaSet that it was detached from.
func ownerOf(pod *corev1.Pod) *metav1.OwnerReference {
	if mark, ok := markOf(pod); ok {
		return &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: mark.ReplicaSet}
	}
	return metav1.GetControllerOf(pod)
}

func (mv *move) decide(p pass) (plan Plan, err error) {
	if p.deadlines.Alone {
		_ = mv.workload.load(p) // only to know a Job's retries, and the API server may be going too
		plan = nowhereToRun.plan("")
		plan.protection = mv.findProtection()
		return plan, nil
	}
	willReboot, onlyCopy := p.deadlines.ComesBack(), false
	if err = mv.workload.load(p); err == nil && willReboot {
		onlyCopy, err = mv.hasOnlyCopy(p)
	}
	if err == nil && !onlyCopy {
		plan, err = mv.choose(p)
	}
	protection, data := mv.findProtection(), localData(mv.pod)
	switch {
	case err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return Plan{}, err
	case onlyCopy, err != nil && willReboot && data.exists():
		plan = keepsData.plan(data.String())
	case protection != unprotected && p.deadlines.Tainted && !isDetached(mv.pod):
		return leftToTaintTool.plan(protection.String()), nil
	case err != nil:
		// Asking again would not help, and a plain eviction needs none of it.
		plan = Plan{Method: Evict, Why: err.Error()}
	}
	plan.protection = protection
	return plan, nil
}

func (mv *move) choose(ctx context.Context) (Plan, error) {
	w := mv.workload
	// Only a move that may wait for its siblings pays for a watch.
	if w.statefulSet != nil || w.replicaSet != nil && (len(mv.services) > 0 || isDetached(mv.pod)) {
		w.watchSiblings()
	}
	if isDetached(mv.pod) && w.replicaSet != nil {
		return Plan{Method: ReplaceFirst}, nil
	}
	pinned, err := w.pinnedBy(ctx, mv.pod)
	switch {
	case err != nil && !apierrors.IsForbidden(err): // the order matters more than knowing of the volume
		return Plan{}, err
	case w.statefulSet != nil:
		return Plan{Method: OneAtATime, Why: "it belongs to a StatefulSet", Pinned: pinned}, nil
	case pinned != "":
		return Plan{Method: Evict, Why: pinned, Pinned: pinned}, nil
	case w.replicaSet == nil:
		return Plan{Method: Evict, Why: "it does not belong to a ReplicaSet"}, nil
	}
	if why, err := mv.whyNotReplaced(ctx); why != "" || err != nil {
		return Plan{Method: Evict, Why: why}, err
	}
	rules, err := mv.rules(ctx)
	if err != nil {
		return Plan{}, err
	}
	key, why := mv.labelToDetachBy(rules)
	if key == "" {
		return Plan{Method: Evict, Why: why}, nil
	}
	return Plan{Method: ReplaceFirst, detachBy: key}, nil
}

func (mv *move) whyNotReplaced(ctx context.Context) (string, error) {
	var strategy appsv1.DeploymentStrategy
	if deployment := mv.workload.deployment; deployment != nil {
		strategy = deployment.Spec.Strategy
	}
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
	}
	claim, err := mv.singleAttachClaim(ctx)
	if claim != "" {
		return fmt.Sprintf("its volume %s attaches to one node at a time", claim), nil
	}
	return "", err
}

// labelToDetachBy finds a label that the ReplicaSet selects on and nothing else does, preferably a hash
// of the template. Any other is used only if no mesh, preStop hook or foreign policy may depend on it.
func (mv *move) labelToDetachBy(rules *rules) (key, whyNot string) {
	w, keys := mv.workload, []string{appsv1.DefaultDeploymentUniqueLabelKey}
	if w.deployment == nil && w.selector != nil {
		isHash := func(key string) bool { return strings.HasSuffix(key, "hash") }
		keys = slices.DeleteFunc(slices.Sorted(maps.Keys(w.selector.MatchLabels)), func(key string) bool { return !isHash(key) })
		if len(keys) == 0 && labelsNeededBy(mv.pod, rules) == "" {
			keys = slices.Sorted(maps.Keys(w.selector.MatchLabels))
		}
	}
	whyNot = "it has no label to detach it by"
	for _, key := range keys {
		after := without(mv.labels, key)
		user := cmp.Or(onlyIf(len(mv.servicesSelecting(after)) < len(mv.services), "a Service"), affected(rules.budgets, mv.labels, after), affected(rules.policies, mv.labels, after))
		if user != "" {
			whyNot = user + " selects on its " + key
		} else if len(after) < len(mv.labels) {
			return key, ""
		}
	}
	return "", whyNot
}

func forbidsSurge(surge *intstr.IntOrString) bool {
	extra, err := intstr.GetScaledValueFromIntOrPercent(surge, 100, true)
	return err == nil && extra == 0
}
