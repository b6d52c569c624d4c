package pods

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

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
	if blocked, err := mv.reserve(p); blocked != "" || err != nil {
		return mv.whileBlocked(p, blocked), err
	}
	// A budget hears of the replacement a moment after the agent does. Until the pod is held,
	// another tool can take that opening, so the first test is repeated at once.
	tries := 1
	if !mv.budgetTested && mv.isReplaced() {
		mv.budgetTested, tries = true, 25
	}
	for {
		blocked, err := mv.requestEviction(p, true)
		if tries--; blocked == "" || tries == 0 || !step.Pause(p, nil, 20*time.Millisecond) {
			if mv.admitted = mv.admitted || blocked == "" && err == nil; !mv.admitted {
				mv.promised.forget(mv.pod)
			}
			return mv.whileBlocked(p, blocked), err
		}
	}
}

// retestBudget follows a wait for sticky clients, which can take hours. Losing a label may take the
// pod out from under its budget, so the eviction itself is no test.
func (mv *move) retestBudget(p pass) (string, error) {
	if !mv.leaving || len(mv.plan.Drop) == 0 {
		return "", nil
	}
	return mv.testBudget(p)
}

// promises are the disruptions of pods that have passed the test and have yet to be evicted.
// The test reserves nothing in the budget itself, and one budget can span several workloads.
type promises struct {
	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod
}

func (p *promises) forget(pod *corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pods, pod.UID)
}

// reserve makes the pod a promise, or names the budgets whose disruptions are promised to others.
// A pod that was replaced brings its own.
func (mv *move) reserve(p pass) (blocked string, err error) {
	if mv.admitted || !mv.wasReady {
		return "", nil
	}
	mv.promised.mu.Lock()
	defer mv.promised.mu.Unlock()
	if len(mv.promised.pods) > 0 && !mv.isReplaced() {
		_, exhausted, err := mv.budgets(p, slices.Collect(maps.Values(mv.promised.pods)))
		if len(exhausted) > 0 || err != nil {
			return "the budget " + strings.Join(exhausted, " and "), err
		}
	}
	if mv.promised.pods == nil {
		mv.promised.pods = map[types.UID]*corev1.Pod{}
	}
	mv.promised.pods[mv.pod.UID] = mv.pod
	return "", nil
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

// budgets names those that cover the pod, and those of them that allow no disruption beyond the promised ones.
func (mv *move) budgets(ctx context.Context, promised []*corev1.Pod) (all, exhausted []string, err error) {
	err = mv.Client.Budgets.Each(ctx, kube.Query{Namespace: mv.pod.Namespace}, func(budget *policyv1.PodDisruptionBudget) bool {
		covers := func(pod *corev1.Pod) bool {
			return pod.Namespace == mv.pod.Namespace && budgetSelector(budget).Matches(labels.Set(pod.Labels))
		}
		if covers(mv.pod) {
			all = append(all, budget.Name)
			left := budget.Status.DisruptionsAllowed
			for _, pod := range promised {
				if covers(pod) {
					left--
				}
			}
			if left < 1 || budget.Status.ObservedGeneration < budget.Generation {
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
