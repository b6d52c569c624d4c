package pods

import (
	"strings"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

func (f *Forecast) addRisk(text, fix string) { f.Risks = append(f.Risks, ledger.WithFix(text, fix)) }

// findRisks lists only what can lose requests or work, or keep the drain from finishing.
func (f *Forecast) findRisks(p pass) error {
	mv := f.move
	if mv.isStopping() {
		return nil
	}
	then := "the drain fails"
	if p.deadlines.Forced {
		then = "it is stopped at the deadline"
	}
	if f.Blocked != "" {
		f.addBlockedRisk(then, f.blockedFix)
	}
	if mv.wouldLoseWork(p) {
		f.addRisk("is waited for, as "+f.protection.String()+": unless it finishes in time, "+then, ledger.ProtectedFix)
	}
	if f.standby != "" {
		f.addRisk("is the only Ready member, and "+f.standby+" is taken for a standby: clients may notice the failover",
			"fail over first, or annotate the pods "+AwaitMembersAnnotation+"=false to spare the wait")
	}
	switch {
	case f.Method == Stay && f.Fix != "":
		f.addRisk("stays, as "+f.Why, f.Fix)
	case f.Pinned != "":
		f.addRisk("is down until the node returns, as "+f.Pinned, "run another replica on another node, or untie it from this one")
	case f.Method != Stay && toleratesCordon(f.Pod) && f.Controller != "":
		f.addRisk("tolerates the cordon, so its replacement may land on this node", comesBackFix)
	}
	if onlyCopy, err := mv.hasOnlyCopy(p); err != nil {
		return err
	} else if onlyCopy && f.Method != Stay && f.Pinned == "" && !HoldsDataInEmptyDir(f.Pod) { // for that, drain asks first
		f.addRisk("leaves "+localData(f.Pod).String()+" behind", "keep that data on a persistent volume")
	}
	if !mv.wasReady || len(reachedThrough(mv.services)) == 0 || !mv.wouldStop(p) {
		return nil
	}
	return f.findRisksToServices(p)
}

func (f *Forecast) addBlockedRisk(then, fix string) {
	f.addRisk("is held by "+f.Blocked+": unless that changes, "+then, fix)
}

func (f *Forecast) findRisksToServices(p pass) error {
	mv, replaced := f.move, f.Method == ReplaceFirst
	r, err := mv.chooseRoute(p, replaced)
	if err != nil {
		return err
	}
	needOthers := only(reachedThrough(mv.services), func(s *kubeproxy.Service) bool { return !replaced || !mv.replacementWouldJoin(s) })
	gap, err := mv.findEndpoints(p, needOthers)
	if err != nil {
		return err
	}
	unserved := namesOf(gap.unserved)
	f.LeavesServices = r.leaves() && len(unserved) == 0
	switch kept := namesOf(reachedThrough(r.keptBy)); {
	case len(unserved) > 0 && p.mayCallOff() && (f.Method == Stay || f.Pinned != ""):
		if f.Method != Stay {
			f.stay(pinnedAndLast, unserved[0])
			mv.plan, f.Risks = pinnedAndLast.plan(unserved[0]), nil // those were of its going
		}
		f.addRisk("has no Ready pod on another node to serve "+strings.Join(unserved, ", ")+", which calls the reboot off", lastOfAllFix)
	case len(unserved) > 0:
		f.addRisk("has no Ready pod on another node to serve "+strings.Join(unserved, ", ")+" while it is down", ledger.UnservedFix)
	case len(kept) > 0:
		f.addRisk("stays in "+strings.Join(kept, ", ")+" until it stops, as "+r.why, r.fix)
	}
	return nil
}
