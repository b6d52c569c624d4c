package pods

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// budgets reads afresh the PodDisruptionBudgets that covered the pod before the agent changed any label.
func (mv *move) budgets(ctx context.Context) (covering []*policyv1.PodDisruptionBudget, err error) {
	err = mv.Client.Budgets.Each(ctx, kube.Query{Namespace: mv.pod.Namespace}, func(budget *policyv1.PodDisruptionBudget) bool {
		if compile(budget.Spec.Selector).Matches(labels.Set(mv.labels)) {
			covering = append(covering, budget)
		}
		return true
	})
	return covering, err
}

func budgetsNamed(budgets []*policyv1.PodDisruptionBudget) string {
	var names []string
	for _, budget := range budgets {
		names = append(names, budget.Name)
	}
	return onlyIf(len(names) > 0, "the budget "+strings.Join(names, " and "))
}

// countBudgets refuses if a budget would have fewer healthy pods than it wants without this one.
// A pod that this node has taken out of a balancer is no longer healthy, though it may be Ready.
func (mv *move) countBudgets(ctx context.Context, budgets []*policyv1.PodDisruptionBudget) (r refusal, err error) {
	var short []*policyv1.PodDisruptionBudget
	for _, budget := range budgets {
		missing, downElsewhere := budget.Status.DesiredHealthy, false
		if missing <= 0 {
			continue
		}
		query := kube.Query{Namespace: budget.Namespace, Labels: compile(budget.Spec.Selector).String()}
		err := mv.Client.Pods.Each(ctx, query, func(pod *corev1.Pod) bool {
			switch _, promised := mv.promised.Load(pod.UID); {
			case pod.UID == mv.pod.UID || promised:
			case kube.IsReady(pod):
				missing--
			case pod.Spec.NodeName != mv.Node && pod.Spec.NodeName != "" && !kube.IsFinished(pod):
				downElsewhere = true
			}
			return missing > 0
		})
		if err != nil {
			return refusal{}, err
		}
		if missing > 0 {
			short, r.mayPass = append(short, budget), r.mayPass || downElsewhere
		}
	}
	r.by = budgetsNamed(short)
	r.waiting = r.by
	return r, nil
}

// allowsOneMore goes by the budget's status. A pod that it does not need to count, as one that is marked
// not Ready or has a replacement, may go as long as the budget is met.
func allowsOneMore(budget *policyv1.PodDisruptionBudget, uncounted bool) bool {
	status := budget.Status
	return status.DisruptionsAllowed > 0 || uncounted && status.CurrentHealthy >= status.DesiredHealthy
}

// allowsUnready is the Eviction API's rule for a pod that is not Ready, which a drain learns by asking.
func allowsUnready(budget *policyv1.PodDisruptionBudget) bool {
	policy := budget.Spec.UnhealthyPodEvictionPolicy
	return policy != nil && *policy == policyv1.AlwaysAllow || budget.Status.DesiredHealthy > 0 && allowsOneMore(budget, true)
}
