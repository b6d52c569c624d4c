package pods

import (
	"cmp"
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// A requested reboot can still be called off, which its shutdown cannot. So the pods that stay are judged
// beforehand by what the shutdown would do to them.

const (
	orReboot     = ", or accept that and reboot the node yourself"
	togetherFix  = spreadFix + orReboot
	lastOfAllFix = "run a second replica on another node" + orReboot
)

func (p pass) mayCallOff() bool { return p.deadlines.Reboots && !p.deadlines.Forced }

// needsClearing leaves out a pod that has called the reboot off already, and a DaemonSet's that serves nobody.
func (mv *move) needsClearing(p pass) bool {
	stays := mv.plan.Method == Stay && mv.plan.Fix == "" && !mv.isStopping()
	return p.mayCallOff() && stays && mv.wasReady && (!mv.belongsToNode() || len(reachedThrough(mv.services)) > 0)
}

func (mv *move) belongsToNode() bool {
	return mv.plan.reason == daemonSetPod || mv.plan.reason == staticPod
}

// clearReboot waits for the pod's budgets and its StatefulSet, and calls off what no wait would mend.
func (mv *move) clearReboot(p pass) (string, error) {
	if !mv.needsClearing(p) {
		return "", nil
	}
	budgets, err := mv.budgets(p)
	if err != nil {
		return "", err
	}
	gap, err := mv.findEndpoints(p, mv.services)
	switch {
	case err != nil:
		return "", err
	case p.leavingLeft && len(budgets)+len(gap.unserved) > 0:
		// They may need the same allowance, or become the other endpoint.
		return mv.retryIn(time.Second, "the pods that leave"), nil
	case gap.coming != "":
		return mv.retryIn(time.Second, "another Ready pod of the Service "+gap.coming), nil
	case mv.callOffFor(gap):
		return "", nil
	case mv.awaitsMembers() && mv.clearedMember() != "":
		mv.callOff(mv.clearedMember()+" would go down with it", togetherFix)
		return "", nil
	case mv.awaitsMembers():
		mv.workload.reload(p)
	}
	return mv.disrupt(p, false, nil)
}

// clearedMember names another member of its StatefulSet that stays, and has been allowed to go down.
func (mv *move) clearedMember() string {
	for _, other := range mv.workload.moves {
		if _, promised := mv.promised.Load(other.pod.UID); promised && other != mv && other.plan.Method == Stay {
			return other.pod.Name
		}
	}
	return ""
}

// confirmReboot asks again at the drain's end, which can be minutes later.
func (mv *move) confirmReboot(ctx context.Context) error {
	r, err := mv.recount(ctx)
	if err != nil {
		return err
	}
	if r.by != "" {
		mv.callOff("it would go down in spite of "+r.by, ledger.OverrodeFix)
		return nil
	}
	gap, err := mv.findEndpoints(ctx, mv.services)
	mv.callOffFor(gap)
	return err
}

func (mv *move) callOffFor(g gap) bool {
	if len(g.unserved) > 0 {
		mv.callOff("the Service "+g.unserved[0].Name+" would have no Ready pod", lastOfAllFix)
	}
	return len(g.unserved) > 0
}

// callOff makes the outcome incomplete, and so there is no reboot.
func (mv *move) callOff(harm, fix string) {
	mv.plan.Why, mv.plan.Fix = mv.plan.Why+", and in a reboot "+harm, fix
}

// foreseeReboot takes the pods one after another, as each may use up what the next needs.
func foreseeReboot(p pass, forecasts []*Forecast) error {
	for _, f := range forecasts {
		mv := f.move
		if !mv.needsClearing(p) {
			continue
		}
		if member := mv.clearedMember(); member != "" && mv.awaitsMembers() {
			f.addRisk("calls the reboot off, as "+member+" would go down with it", togetherFix)
			continue
		}
		if !mv.belongsToNode() {
			f.checkBudgets(p)
		}
		r, err := mv.recount(p)
		if err != nil {
			return err
		}
		if f.Blocked = cmp.Or(f.Blocked, r.by); f.Blocked != "" {
			f.addBlockedRisk("the drain fails", ledger.OverrodeFix)
		} else {
			mv.promised.Store(f.Pod.UID, true)
		}
	}
	return nil
}
