package pods

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/step"
)

const blockedInterval = 2 * time.Second

// testBudget comes before the pod is taken out of anything, as that is already a disruption.
func (mv *move) testBudget(p pass) (string, error) {
	if len(mv.plan.Drop) == 0 && !mv.Balancers.Reach(mv.target()).Direct {
		return "", nil
	}
	if err := mv.unhold(p); err != nil {
		return "", err
	}
	// A budget hears of the replacement a moment after the agent does. Until the pod is held,
	// another tool can take that opening, so the first test is repeated at once.
	tries := 1
	if !mv.budgetTested && mv.plan.Method == ReplaceFirst && mv.unreplaced == "" {
		mv.budgetTested, tries = true, 25
	}
	for {
		blocked, err := mv.requestEviction(p, true)
		if tries--; blocked == "" || tries == 0 || !step.Pause(p, nil, 20*time.Millisecond) {
			return mv.whileBlocked(p, blocked), err
		}
	}
}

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

// whileBlocked returns what to wait for, unless waiting is not this pod's way.
func (mv *move) whileBlocked(p pass, blocked string) (waiting string) {
	switch {
	case blocked == "":
		return ""
	case mv.plan.Pinned != "":
		mv.Notes.Add(fmt.Sprintf("%s stays, as it cannot run elsewhere and %s does not let it stop", mv.name, blocked))
		mv.plan, mv.next = Plan{Method: Stay, Why: "it cannot run elsewhere"}, 0
	case mv.undoing:
		mv.blockedInUndo = true
	case p.budget.Forced:
		return mv.retryIn(min(blockedInterval, time.Until(mv.stopBy(p))), blocked)
	default:
		return mv.retryIn(blockedInterval, blocked)
	}
	mv.Changed()
	return blocked
}

// stopNow is for a machine that is going anyway: a clean stop is better than a power cut.
func (mv *move) stopNow(p pass) (string, error) {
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
	}
	return mv.awaitExit(), nil
}

func (mv *move) deleteOptions(p pass, dryRun bool) metav1.DeleteOptions {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(mv.pod.UID))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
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
	all, exhausted, err := mv.budgets(p)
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

// budgets names those that cover the pod, and those of them that allow no disruption now.
func (mv *move) budgets(ctx context.Context) (all, exhausted []string, err error) {
	err = mv.Client.Budgets.Each(ctx, kube.Query{Namespace: mv.pod.Namespace}, func(budget *policyv1.PodDisruptionBudget) bool {
		if budgetSelector(budget).Matches(labels.Set(mv.pod.Labels)) {
			all = append(all, budget.Name)
			if budget.Status.DisruptionsAllowed < 1 || budget.Status.ObservedGeneration < budget.Generation {
				exhausted = append(exhausted, budget.Name)
			}
		}
		return true
	})
	return all, exhausted, err
}

// anyStopping reports whether a sibling was just evicted, which the budgets may not show yet.
func (w *workload) anyStopping(except *move) bool {
	for _, mv := range w.moves {
		if mv != except && mv.evicted && !mv.done {
			return true
		}
	}
	return false
}
