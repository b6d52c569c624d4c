package pods

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

const (
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// protection is why a pod should run to its end.
type protection int

const (
	unprotected protection = iota
	byDoNotDisrupt
	bySafeToEvict
	byLastRetry
	byRunningOnce
)

// String completes "as ...".
func (p protection) String() string {
	return [...]string{
		byDoNotDisrupt: "it is annotated " + doNotDisrupt,
		bySafeToEvict:  "it is annotated " + safeToEvict + "=false",
		byLastRetry:    "its Job has no retry left",
		byRunningOnce:  "it has no controller and is never restarted",
	}[p]
}

// askedNotToStop says which annotation protects the pod now. Karpenter's can be a time from the pod's start.
func askedNotToStop(pod *corev1.Pod) protection {
	value := pod.Annotations[doNotDisrupt]
	lasts, err := time.ParseDuration(value)
	switch {
	case value == "true", err == nil && pod.Status.StartTime != nil && !step.Passed(pod.Status.StartTime.Add(lasts)):
		return byDoNotDisrupt
	case pod.Annotations[safeToEvict] == "false":
		return bySafeToEvict
	}
	return unprotected
}

// ownProtection is what the pod alone shows. One that runs once, such as a CI job's, fails for good even in a
// reboot. With a terminal it is somebody's shell, perhaps the one that asked for that.
func ownProtection(pod *corev1.Pod) protection {
	runsOnce := ownerOf(pod) == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	isShell := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.TTY })
	if asked := askedNotToStop(pod); asked != unprotected || !runsOnce || isShell || pod.Annotations[safeToEvict] == "true" {
		return asked
	}
	return byRunningOnce
}

// findProtection leaves out a pod that has not started, as it has no work to lose.
func (mv *move) findProtection() protection {
	switch w := mv.workload; {
	case mv.pod.Status.Phase == corev1.PodPending || isMirror(mv.pod) || w.owner != nil && w.owner.Kind == "DaemonSet":
		return unprotected
	case w.job != nil && hasNoRetryLeft(w.job, mv.pod, w.running()):
		return byLastRetry
	}
	return ownProtection(mv.pod)
}

func (w *workload) running() (count int32) {
	for _, mv := range w.moves {
		if !mv.isStopping() {
			count++
		}
	}
	return count
}

// hasNoRetryLeft reports whether evicting that many of a Job's pods would fail the Job, or this pod's index.
func hasNoRetryLeft(job *batchv1.Job, pod *corev1.Pod, evicted int32) bool {
	if policy := job.Spec.PodFailurePolicy; policy != nil {
		for _, rule := range policy.Rules {
			if slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool { return c.Type == corev1.DisruptionTarget }) {
				if rule.Action != batchv1.PodFailurePolicyActionCount {
					return rule.Action != batchv1.PodFailurePolicyActionIgnore
				}
				break
			}
		}
	}
	if limit := job.Spec.BackoffLimitPerIndex; limit != nil {
		if failures, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation]); failures >= int(*limit) {
			return true
		}
	}
	return job.Spec.BackoffLimit != nil && job.Status.Failed+evicted > *job.Spec.BackoffLimit
}

// isProtected notices an annotation that has changed or run out. A Job's answer stands.
func (mv *move) isProtected() bool {
	return mv.plan.protection == byLastRetry || mv.plan.protection != unprotected && ownProtection(mv.pod) != unprotected
}

// wouldStop reports whether the drain, or what follows it, stops the pod.
func (mv *move) wouldStop(p pass) bool {
	return mv.plan.Method != Stay || p.deadlines.Forced || p.deadlines.Reboots
}

func (mv *move) wouldLoseWork(p pass) bool { return mv.wouldStop(p) && mv.isProtected() }

// awaitConsent holds a pod that a drain may not touch yet.
func (mv *move) awaitConsent(p pass) (string, error) {
	switch {
	case mv.undoing:
	case p.deadlines.ByOthers:
		return mv.awaitEvictor(), nil
	case p.deadlines.Tentative && mv.plan.Method != ReplaceFirst:
		return "the Node to be deleted, as its new node may not be there yet", nil
	case !p.deadlines.Forced && mv.wouldLoseWork(p):
		return "it to finish or be deleted, as " + mv.plan.protection.String(), nil
	}
	return "", nil
}

// lookForRelief is for another tool's drain. Leaving the balancers would cut a Local Service off while this is its only pod.
func (mv *move) lookForRelief(p pass) {
	if p.deadlines.ByOthers && !mv.relieved && mv.wasReady && mv.exit.recheckDue.Due(recheckInterval) {
		gap, err := mv.findEndpoints(p, only(mv.services, isLocal))
		mv.relieved, mv.facts.Unserved = err == nil && len(gap.unserved) == 0, nil
	}
}

// awaitEvictor only watches.
func (mv *move) awaitEvictor() string {
	switch {
	case mv.plan.reason == leftToEvictor:
		return "the other tool to evict it"
	case mv.wasReady && !mv.relieved:
		return "a pod of its Local Service on another node"
	}
	return ""
}

func isLocal(s *kubeproxy.Service) bool { return s.Local && len(s.Entrances) > 0 }

// awaitWork gives a protected pod the time that a forced drain has.
func (mv *move) awaitWork(p pass) (string, error) {
	if p.deadlines.Forced && mv.wouldLoseWork(p) && !mv.outOfTime(p) {
		return "it to finish, as " + mv.plan.protection.String(), nil
	}
	return "", nil
}
