package pods

import (
	"context"
	"strings"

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
		if budget.Matches(labels.Set(f.Pod.Labels)) && !allows(budget, f.Method, f.move.wasReady) {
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
func allows(budget listedBudget, method Method, ready bool) bool {
	status := budget.status
	if !ready && (budget.alwaysAllow || status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0) {
		return true
	}
	return status.DisruptionsAllowed > 0 || method == ReplaceFirst && status.CurrentHealthy >= status.DesiredHealthy
}
