package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// evict asks everything again that the pod was asked before it left its Services.
func (mv *move) evict(p pass) (string, error) {
	send := func(context.Context) (string, error) {
		if err := mv.unhold(p); err != nil {
			return "", err
		}
		by, err := mv.requestEviction(p, false)
		if by != "" && p.deadlines.Forced && !mv.wasReady && isCrashLooping(mv.pod) {
			return mv.stay(keepsCrashing, by), nil
		}
		if by != "" || err != nil {
			return mv.whileRefused(refusal{by: by, waiting: by, mayPass: true}), err
		}
		mv.phase, mv.evictedAt = stopping, time.Now()
		mv.Log.Info("evicted a pod", "pod", mv.name)
		return "", nil
	}
	switch {
	case !mv.exit.leftServices.IsZero():
		if waiting, err := mv.takeBackIfNeeded(p); waiting != "" || err != nil {
			return waiting, err
		}
	case kube.IsReady(mv.pod):
		return mv.disrupt(p, false, send)
	}
	return send(p)
}

// takeBackIfNeeded returns a pod to its Services that they, its budget or its StatefulSet need after all.
func (mv *move) takeBackIfNeeded(p pass) (waiting string, err error) {
	r, err := mv.recount(p)
	if err != nil {
		return "", err
	}
	gap, err := mv.findEndpoints(p, mv.services)
	switch {
	case err != nil:
		return "", err
	case len(gap.unserved) > 0 && !mv.scaledToZero():
		r.waiting = "another Ready pod of the Service " + gap.unserved[0].Name
		mv.workload.replacement.lost = mv.workload.replacement.lost || mv.isReplaced() && mv.replacementWouldJoin(gap.unserved[0])
	case r.by == "":
		return "", nil
	case mv.outOfTime(p):
		return mv.retryIn(time.Second, r.waiting), nil
	}
	if mv.undoing {
		mv.phase = givingBack
	}
	return mv.retryIn(time.Second, r.waiting), mv.takeBack(p, "it must wait for "+r.waiting)
}

// recount is count, with the budgets read anew.
func (mv *move) recount(ctx context.Context) (refusal, error) {
	budgets, err := mv.budgets(ctx)
	if err != nil {
		return refusal{}, err
	}
	return mv.count(ctx, budgets)
}

// stopNow is for a machine that is going anyway: a clean stop is better than a power cut.
func (mv *move) stopNow(p pass) (string, error) {
	if !mv.stopDue.Due(time.Second) {
		return cmp.Or(mv.waiting, "the API server"), nil
	}
	_ = mv.unhold(p) // if that fails, the pod is deleted in spite of the agent's own budget
	by, err := mv.requestEviction(p, false)
	if by != "" || err != nil {
		if err = mv.delete(p, false); err != nil {
			return "", err
		}
	}
	mv.facts.Overrode, mv.wasReady = cmp.Or(by, mv.facts.Overrode), mv.wasReady || mv.serves()
	if mv.KubeletStopsPods() && !mv.KubeletStopsAt(mv.pod).After(p.deadlines.Start.Add(time.Second)) {
		mv.facts.WhyInServices, mv.facts.InServicesFix = mv.stoppedBy(), hookFix
	} else if mv.exit.leftServices.IsZero() {
		mv.facts.WhyInServices = cmp.Or(mv.facts.WhyInServices, "time ran out while it waited for "+cmp.Or(mv.waiting, "its turn"))
	}
	if by == "" && mv.awaitsMembers() {
		members, _ := mv.workload.siblings.Items()
		if down := mv.workload.memberDown(members, mv, mv.standbyPatience()); down != "" && mv.wasReady {
			mv.facts.Overrode = refusalByMember(down).by
		}
	}
	mv.phase, mv.evictedAt = stopping, time.Now()
	mv.promised.Store(mv.pod.UID, true)
	mv.Notes.Add(fmt.Sprintf("stopped %s to meet the deadline, while waiting for %s", mv.name, cmp.Or(mv.waiting, "its turn")))
	return mv.awaitExit(), nil
}

func (mv *move) deleteOptions(p pass, dryRun bool) metav1.DeleteOptions {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(mv.pod.UID))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	// The time that was added for the preStop hook has been spent here. With none left, the hook returns at once.
	if own, injected := prestop.OwnGrace(mv.pod); injected && (p.deadlines.Forced || !mv.leavesByHook()) {
		options.GracePeriodSeconds = new(int64(own.Seconds()))
	}
	if seconds := mv.Choices().GraceSeconds; seconds > 0 && !p.deadlines.Forced {
		options.GracePeriodSeconds = &seconds
	}
	// Never zero, which would drop the pod from the API while it still runs.
	if left := time.Until(p.deadlines.CloseBy()) - time.Second; p.deadlines.Forced && left < mv.grace() {
		options.GracePeriodSeconds = new(max(1, int64(left.Seconds())))
	}
	return options
}

// leavesByHook is true of a pod that only terminating takes out of a Service which can do without it.
func (mv *move) leavesByHook() bool {
	return len(reachedThrough(mv.exit.keptBy)) > 0 && len(mv.facts.Unserved) == 0
}

func (mv *move) delete(p pass, dryRun bool) error {
	return unlessGone(mv.Client.Pods.Delete(p, mv.pod.Namespace, mv.pod.Name, mv.deleteOptions(p, dryRun)))
}

// unlessGone drops the errors that mean that this pod no longer exists.
func unlessGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID") {
		return nil
	}
	return err
}

// requestEviction names the budgets that refuse, if any do.
func (mv *move) requestEviction(p pass, dryRun bool) (refusedBy string, err error) {
	err = unlessGone(mv.Client.Evict(p, mv.pod.Namespace, mv.pod.Name, mv.deleteOptions(p, dryRun)))
	var status apierrors.APIStatus
	several := errors.As(err, &status) && strings.Contains(status.Status().Message, "more than one PodDisruptionBudget")
	if !several && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		return "", err
	}
	budgets, err := mv.budgets(p)
	refusing := slices.DeleteFunc(slices.Clone(budgets), func(budget *policyv1.PodDisruptionBudget) bool {
		return allowsOneMore(budget, isMarkedNotReady(mv.pod)) && budget.Status.ObservedGeneration >= budget.Generation
	})
	switch {
	case err != nil || len(budgets) == 0:
		return "its disruption budget", nil //nolint:nilerr // the refusal stands without a name
	case len(refusing) > 0:
		return budgetsNamed(refusing), nil
	case !several && !isMarkedNotReady(mv.pod):
		return budgetsNamed(budgets), nil
	}
	// The Eviction API refuses any pod under two budgets, and one that is not Ready under a budget
	// that wants no healthy pod. They all allow it, so it is deleted.
	return "", mv.delete(p, dryRun)
}

func isCrashLooping(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Running == nil && !c.Ready && c.RestartCount > 0
	})
}
