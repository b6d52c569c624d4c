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
	// Protected says why it should run to its end, and completes "as ...".
	Protected string
	// Keeps names the volume with data for whose sake it stays.
	Keeps string
	// detachBy is the label whose loss makes its ReplicaSet start a replacement.
	detachBy string
}

const noController = "it has no controller to bring it back"

// whyStays needs no call. It returns nothing for a pod that goes.
func whyStays(pod *corev1.Pod, deadlines step.Deadlines) string {
	switch owner := ownerOf(pod); {
	case isMirror(pod):
		return "it is a static pod"
	case kube.IsFinished(pod):
		return "it has finished"
	case owner == nil && !deadlines.Permanent:
		return noController
	case owner != nil && owner.Kind == "DaemonSet":
		return "it belongs to a DaemonSet"
	case toleratesCordon(pod) && pod.CreationTimestamp.After(deadlines.Start.Add(-time.Second)):
		return comesBack
	}
	return ""
}

const (
	comesBack    = "it tolerates the cordon, and would only come back"
	comesBackFix = "narrow its tolerations so that they leave out " + corev1.TaintNodeUnschedulable
	pinnedFix    = "run another replica on another node, or untie it from this one"
)

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// planToStay settles what needs no call, and leaves any other pod to decide.
func (mv *move) planToStay(deadlines step.Deadlines) {
	why, fix := whyStays(mv.pod, deadlines), ""
	switch {
	case why == comesBack:
		fix = comesBackFix
	case (why == "" || why == noController) && mv.choices().LeavesOut(mv.pod):
		why = NotSelected
	case why != "" || isDetached(mv.pod):
	case mv.cameBack:
		why, fix = "its controller keeps putting it on this node", "take the node's name out of the pod's template"
	}
	if mv.plan, mv.planned = (Plan{}), why != ""; mv.planned {
		mv.plan = Plan{Method: Stay, Why: why, Fix: fix, Protected: onlyIf(why == noController, mv.protection())}
	}
}

// Why the pods of a cluster's last node stay, and the fix.
const (
	NowhereToRun    = "no other node can run the pods"
	NowhereToRunFix = "add a node, or uncordon one, first"
)

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == corev1.TaintNodeUnschedulable || t.Key == "" && t.Operator == corev1.TolerationOpExists) &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// systemCritical is the priority of system-cluster-critical.
const systemCritical = 2_000_000_000

func goesLast(pod *corev1.Pod) bool {
	return pod.Spec.Priority != nil && *pod.Spec.Priority >= systemCritical || askedNotToStop(pod) != ""
}

// ownerOf returns the pod's controller, or the ReplicaSet that it was detached from.
func ownerOf(pod *corev1.Pod) *metav1.OwnerReference {
	if mark, ok := markOf(pod); ok {
		return &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: mark.ReplicaSet}
	}
	return metav1.GetControllerOf(pod)
}

func (mv *move) decide(p pass) (plan Plan, err error) {
	var data string
	if p.deadlines.Alone {
		_ = mv.workload.load(p) // only for a Job's sake, and the API server may be going too
		return Plan{Method: Stay, Why: NowhereToRun, Fix: NowhereToRunFix, Protected: mv.protection()}, nil
	}
	if err = mv.workload.load(p); err == nil && p.deadlines.Forced && !p.deadlines.Permanent {
		data, err = mv.onlyCopy(p)
	}
	if err == nil && data == "" {
		plan, err = mv.choose(p)
	}
	switch protected := mv.protection(); {
	case err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return Plan{}, err
	case data != "", err != nil && p.deadlines.Forced && !p.deadlines.Permanent && localData(mv.pod) != "":
		plan = Plan{Method: Stay, Why: "it would lose " + localData(mv.pod), Keeps: localData(mv.pod)}
	case protected != "" && p.deadlines.Tainted && !isDetached(mv.pod):
		return Plan{Method: Stay, Why: protected + ", which is for the tool that set the taint to judge"}, nil
	case err != nil:
		// Asking again would not help, and a plain eviction needs none of it.
		plan = Plan{Method: Evict, Why: err.Error()}
	}
	plan.Protected = mv.protection()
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
	rules, err := mv.policies.in(ctx, mv.Client, mv.pod.Namespace)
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

// labelToDetachBy finds one that the ReplicaSet selects on and nothing else does. A hash of the template
// is such a label by its nature. Any other is used only where nothing unreadable may depend on it.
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
		user := cmp.Or(onlyIf(len(mv.servicesSelecting(after)) < len(mv.services), "a Service"), rules.budgetAffected(mv.labels, after), rules.policyAffected(mv.labels, after))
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
