package pods

import "cmp"

// goesDownInReboot is true of a pod that stays through a reboot that can still be called off. As with
// kubectl drain, a DaemonSet's pod and a static one hold nothing up.
func (mv *move) goesDownInReboot(p pass) bool {
	return p.deadlines.Reboots && !p.deadlines.Forced && mv.wasReady && (mv.plan.reason == keepsData || mv.plan.reason == noController)
}

// clearReboot asks such a pod's budgets and its StatefulSet. It does so last, as the pods that leave
// may need the same allowance, and give it back.
func (mv *move) clearReboot(p pass) (string, error) {
	switch {
	case !mv.goesDownInReboot(p):
		return "", nil
	case p.leavingLeft:
		return "the pods that leave", nil
	}
	return mv.disrupt(p, false, nil)
}

// checkReboot foresees clearReboot.
func (f *Forecast) checkReboot(p pass) error {
	f.checkBudgets(p)
	r, err := f.move.count(p, nil)
	if r.by != "" {
		f.Blocked, f.blockedFix = cmp.Or(f.Blocked, r.by), cmp.Or(f.blockedFix, memberFix)
	} else if f.Blocked == "" {
		f.move.promised.Store(f.Pod.UID, true)
	}
	return err
}
