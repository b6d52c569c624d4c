package pods

import (
	"errors"
	"fmt"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

func (mv *move) evict(p pass) (string, error) {
	if mv.plan.Method == OneAtATime {
		// The other members may have changed while this one left its balancers.
		if waiting, err := mv.awaitMembers(p); waiting != "" || err != nil {
			return waiting, err
		}
	}
	if err := mv.unhold(p); err != nil {
		return "", err
	}
	blocked, err := mv.requestEviction(p, false)
	if blocked == "" && err == nil {
		mv.evicted = true
		mv.Log.Info("evicted a pod", "pod", mv.name)
	}
	return mv.whileBlocked(p, blocked), err
}

// stopNow is for a machine that is going anyway: a clean stop is better than a power cut.
func (mv *move) stopNow(p pass) (string, error) {
	_ = mv.unhold(p) // if that fails, the pod is deleted in spite of the agent's own budget
	blocked, err := mv.requestEviction(p, false)
	if blocked != "" || err != nil {
		if err = mv.delete(p, false); err != nil {
			return "", err
		}
	}
	mv.evicted = true
	if blocked != "" {
		mv.Notes.Loss(fmt.Sprintf("deleted %s in spite of %s, to stop it cleanly before the deadline", mv.name, blocked))
	} else if mv.waiting != "" {
		mv.Notes.Loss(fmt.Sprintf("stopped %s to meet the deadline, while waiting for %s", mv.name, mv.waiting))
	} else if len(mv.services) > 0 && kube.IsReady(mv.pod) {
		mv.Notes.Loss(fmt.Sprintf("stopped %s to meet the deadline, with no time to drain it", mv.name))
	}
	return mv.awaitExit(), nil
}

func (mv *move) deleteOptions(p pass, dryRun bool) metav1.DeleteOptions {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(mv.pod.UID))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	if seconds := mv.choices().GraceSeconds; seconds > 0 && !p.budget.Forced {
		options.GracePeriodSeconds = &seconds
	}
	// Never zero, which would drop the pod from the API while it still runs.
	if left := time.Until(p.budget.CloseBy()) - time.Second; p.budget.Forced && left < mv.grace() {
		options.GracePeriodSeconds = new(max(1, int64(left.Seconds())))
	}
	return options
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
func (mv *move) requestEviction(p pass, dryRun bool) (blocked string, err error) {
	err = unlessGone(mv.Client.Evict(p, mv.pod.Namespace, mv.pod.Name, mv.deleteOptions(p, dryRun)))
	var status apierrors.APIStatus
	several := errors.As(err, &status) && strings.Contains(status.Status().Message, "more than one PodDisruptionBudget")
	if !several && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		return "", err
	}
	all, exhausted, err := mv.budgets(p, nil)
	switch {
	case err != nil || len(all) == 0:
		return "its disruption budget", nil //nolint:nilerr // the refusal stands without a name
	case len(exhausted) > 0:
		return "the budget " + strings.Join(exhausted, " and "), nil
	case !several || mv.workload.anyStopping(mv):
		return "the budget " + strings.Join(all, " and "), nil
	}
	// The Eviction API refuses any pod under two budgets. Both allow it, so it is deleted.
	return "", mv.delete(p, dryRun)
}
