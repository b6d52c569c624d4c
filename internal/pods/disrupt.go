package pods

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	policyv1 "k8s.io/api/policy/v1"
)

const (
	blockedInterval = 2 * time.Second
	// A budget hears of a replacement a moment after the agent does. Until the pod is held, another
	// tool can take that opening, so the first refusals are followed up at once.
	quickRetries, quickInterval = 25, 20 * time.Millisecond
)

// disruption is what a pod's PodDisruptionBudgets and its StatefulSet have answered so far.
type disruption struct {
	hasBudget bool
	// refusedBy names the latest of the refusals, while it stands.
	refusals  int
	refusedBy string
	// allowedAt is when the pod was last allowed to go down.
	allowedAt time.Time
}

// refusal is why a pod may not be disrupted now.
type refusal struct {
	// by completes "in spite of ...", and waiting "waiting for ...".
	by, waiting string
	// mayPass means that a pod elsewhere is down, whose return could change the answer.
	mayPass bool
}

// disrupt runs act, which may be nil, once the pod's budgets and its StatefulSet allow it to go down.
// No other agent disrupts a pod of the same budget, StatefulSet or Service in between.
// A pod that goes down anyway waits only while there is time, and the answer may change.
func (mv *move) disrupt(p pass, goesAnyway bool, act func(context.Context) (waiting string, err error)) (string, error) {
	budgets, err := mv.budgets(p)
	if err != nil {
		return "", err
	}
	mv.disruption.hasBudget = len(budgets) > 0
	r, err := mv.askFirst(p, budgets)
	if err != nil {
		return "", err
	}
	ctx := p.Context
	if r.by == "" {
		var unlock func()
		if ctx, unlock, err = mv.lock(p, mv.lockKeys(budgets)); err != nil {
			return "", err
		}
		if unlock == nil {
			return mv.retryIn(50*time.Millisecond+rand.N(200*time.Millisecond), "another pod of its budget or Service to go first"), nil
		}
		defer unlock()
		if r, err = mv.count(ctx, budgets); err != nil {
			return "", err
		}
	}
	mv.disruption.refusedBy = r.by
	if r.by != "" && (!goesAnyway || r.mayPass && !mv.outOfTime(p) && !p.deadlines.Alone) {
		return mv.whileRefused(r), nil
	}
	waiting := ""
	if act != nil {
		waiting, err = act(ctx)
	}
	if waiting == "" && err == nil {
		mv.promised.Store(mv.pod.UID, true)
		mv.facts.Overrode, mv.disruption.allowedAt = cmp.Or(mv.facts.Overrode, r.by), time.Now()
	}
	return waiting, err
}

// askFirst tries a dry-run eviction, so that no Lease is taken while a budget plainly refuses.
// A DaemonSet's pod is only counted: under maxUnavailable, Kubernetes would refuse it for ever.
func (mv *move) askFirst(p pass, budgets []*policyv1.PodDisruptionBudget) (refusal, error) {
	if len(budgets) == 0 || isMarkedNotReady(mv.pod) || mv.belongsToNode() {
		return refusal{}, nil
	}
	by, err := mv.requestEviction(p, true)
	if by == "" || err != nil {
		return refusal{}, err
	}
	r := refusal{by: by, waiting: by}
	if mv.plan.Method == Stay || mv.plan.Pinned != "" {
		counted, err := mv.countBudgets(p, budgets)
		if r.mayPass = counted.mayPass || counted.by == "" && mv.disruption.refusals < quickRetries; err != nil {
			return refusal{}, err
		}
	}
	return r, nil
}

// count lists the pods afresh, as a PodDisruptionBudget's status and a watch both lag behind them.
func (mv *move) count(ctx context.Context, budgets []*policyv1.PodDisruptionBudget) (refusal, error) {
	if r, err := mv.countBudgets(ctx, budgets); r.by != "" || err != nil || !mv.awaitsMembers() {
		return r, err
	}
	members, err := mv.Client.Pods.List(ctx, mv.workload.siblingsQuery())
	if down := mv.workload.memberDown(members, mv, mv.standbyPatience()); down != "" && err == nil {
		r := refusalByMember(down)
		r.mayPass = mv.plan.Method != Stay || !mv.workload.isHere(down)
		return r, nil
	}
	return refusal{}, err
}

// whileRefused returns what to wait for. A pod that would wait in vain stays, or is given back.
func (mv *move) whileRefused(r refusal) (waiting string) {
	mv.disruption.refusals++
	switch {
	case mv.plan.Pinned != "" && mv.plan.Method != Stay && !r.mayPass:
		return mv.stay(pinnedAndRefused, r.by)
	case mv.isReplaced() && mv.disruption.refusals <= quickRetries:
		return mv.retryIn(quickInterval, r.waiting)
	case mv.undoing:
		mv.phase = givingBack
		mv.Changed()
		return r.waiting
	case mv.disruption.refusals <= quickRetries && mv.plan.Pinned != "":
		return mv.retryIn(10*quickInterval, r.waiting)
	}
	return mv.retryIn(blockedInterval, r.waiting)
}

// lockKeys leaves out the Services of a pod that was replaced, as its replacement is their endpoint.
func (mv *move) lockKeys(budgets []*policyv1.PodDisruptionBudget) (keys []string) {
	for _, budget := range budgets {
		keys = append(keys, "PodDisruptionBudget "+budget.Namespace+"/"+budget.Name)
	}
	if mv.awaitsMembers() {
		keys = append(keys, "StatefulSet "+mv.pod.Namespace+"/"+mv.workload.owner.Name)
	}
	for i := 0; i < len(mv.services) && !mv.isReplaced(); i++ {
		keys = append(keys, "Service "+mv.services[i].Key())
	}
	return keys
}
