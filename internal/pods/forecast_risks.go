package pods

import (
	"strings"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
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
		f.addRisk("is held by "+f.Blocked+": unless that changes, "+then, f.blockedFix)
	}
	if f.Protected != "" && (f.Method != Stay || p.deadlines.Forced) {
		f.addRisk("is waited for, as "+f.Protected+": unless it finishes in time, "+then, ledger.ProtectedFix)
	}
	if f.standby != "" {
		f.addRisk("is the only Ready member, and "+f.standby+" is taken for a standby: clients may notice the failover",
			"fail over first, or annotate the pods "+AwaitMembersAnnotation+"=false to spare the wait")
	}
	switch {
	case f.Method == Stay && f.Fix != "":
		f.addRisk("stays, as "+f.Why, f.Fix)
	case f.Pinned != "":
		f.addRisk("is down until the node returns, as "+f.Pinned, pinnedFix)
	case f.Method != Stay && toleratesCordon(f.Pod) && f.Controller != "":
		f.addRisk("tolerates the cordon, so its replacement may land on this node", comesBackFix)
	}
	if data, err := mv.onlyCopy(p); err != nil {
		return err
	} else if data != "" && f.Method != Stay && f.Pinned == "" && !HoldsDataInEmptyDir(f.Pod) { // for that, drain asks first
		f.addRisk("leaves "+data+" behind", "keep that data on a persistent volume")
	}
	if !mv.wasReady || len(reachedThrough(mv.services)) == 0 || f.Method == Stay && !p.deadlines.Forced {
		return nil
	}
	return f.findRisksToServices(p)
}

func (f *Forecast) findRisksToServices(p pass) error {
	mv, replaced := f.move, f.Method == ReplaceFirst
	r, err := mv.chooseRoute(p, replaced)
	if err != nil {
		return err
	}
	var unserved []string
	for _, service := range reachedThrough(mv.services) {
		if replaced && mv.replacementWouldJoin(service) {
			continue
		}
		served, _, err := mv.otherEndpoint(p, service, p.deadlines.Start)
		if err != nil {
			return err
		}
		if !served {
			unserved = append(unserved, service.Name)
		}
	}
	f.LeavesServices = r.leaves() && len(unserved) == 0
	switch kept := namesOf(reachedThrough(r.keptBy)); {
	case len(unserved) > 0:
		f.addRisk("has no Ready pod on another node to serve "+strings.Join(unserved, ", ")+" while it is down", ledger.UnservedFix)
	case len(kept) > 0:
		f.addRisk("stays in "+strings.Join(kept, ", ")+" until it stops, as "+r.why, r.fix)
	}
	return nil
}
