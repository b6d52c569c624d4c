package pods

import (
	"context"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// checkBudgets goes by their status, since even a trial eviction is a write.
func (f *Forecast) checkBudgets(ctx context.Context) {
	budgets, err := f.move.policies.budgetsIn(ctx, f.move.Client, f.Pod.Namespace)
	if err != nil {
		f.addRisk("may be held by a budget, as those cannot be read: "+err.Error(), "run nodeagent doctor")
	}
	var refusing []string
	for _, budget := range budgets {
		if budget.Matches(labels.Set(f.Pod.Labels)) && !allows(budget.status, f.Method) {
			refusing = append(refusing, budget.name)
		}
	}
	switch names := "the budget " + strings.Join(refusing, " and "); {
	case len(refusing) == 0:
	case f.Pinned != "":
		f.Plan = Plan{Method: Stay, Why: "it cannot run elsewhere, and " + names + " does not let it stop", Pinned: f.Pinned}
	default:
		f.Blocked, f.blockedFix = names, ledger.OverrodeFix
	}
}

// allows counts the replacement of a pod that gets one first.
func allows(status policyv1.PodDisruptionBudgetStatus, method Method) bool {
	return status.DisruptionsAllowed > 0 || method == ReplaceFirst && status.CurrentHealthy >= status.DesiredHealthy
}
