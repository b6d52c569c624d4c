package pods

import (
	"context"
	"strings"
	"sync"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/kube"
)

type listedBudget struct {
	name     string
	selector labels.Selector
	status   policyv1.PodDisruptionBudgetStatus
}

// budgetList reads a namespace's budgets when it is first called.
type budgetList func() ([]listedBudget, error)

func budgetLists(ctx context.Context, client *kube.Client, workloads []*workload) map[string]budgetList {
	lists := map[string]budgetList{}
	for _, w := range workloads {
		lists[w.namespace] = sync.OnceValues(func() (all []listedBudget, err error) {
			err = client.Budgets.Each(ctx, kube.Query{Namespace: w.namespace}, func(budget *policyv1.PodDisruptionBudget) bool {
				all = append(all, listedBudget{budget.Name, compile(budget.Spec.Selector), budget.Status})
				return true
			})
			return all, err
		})
	}
	return lists
}

// checkBudgets goes by their status, since even a trial eviction is a write.
func (f *Forecast) checkBudgets(list budgetList) {
	budgets, err := list()
	if err != nil {
		f.Risks = append(f.Risks, "may be held by a budget, as those cannot be read: "+err.Error())
	}
	var refusing []string
	for _, budget := range budgets {
		if budget.selector.Matches(labels.Set(f.Pod.Labels)) && !allows(budget.status, f.Method) {
			refusing = append(refusing, budget.name)
		}
	}
	switch names := "the budget " + strings.Join(refusing, " and "); {
	case len(refusing) == 0:
	case f.Pinned != "":
		f.Plan = Plan{Method: Stay, Why: "it cannot run elsewhere, and " + names + " does not let it stop"}
	default:
		f.Blocked = names
	}
}

// allows counts the replacement of a pod that gets one first.
func allows(status policyv1.PodDisruptionBudgetStatus, method Method) bool {
	return status.DisruptionsAllowed > 0 || method == ReplaceFirst && status.CurrentHealthy >= status.DesiredHealthy
}
