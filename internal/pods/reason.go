package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// reason is why a pod stays on the node. The code branches on it, and never on its text.
type reason int

const (
	noReasonToStay reason = iota
	staticPod
	finishedPod
	daemonSetPod
	noController
	notSelected
	keepsData
	leftToTaintTool
	leftToEvictor
	keepsCrashing
	memberWouldBeDown
	comesBack
	keepsComingBack
	replacementLandsHere
	nowhereToRun
	pinnedAndRefused
	pinnedAndMemberDown
	pinnedAndLast
)

// The texts that other packages give too.
const (
	NotSelected     = "the pod selector leaves it out"
	NowhereToRun    = "no other node can run the pods"
	NowhereToRunFix = "add a node, or uncordon one, first"
)

const (
	comesBackFix = "narrow its tolerations so that they leave out " + corev1.TaintNodeUnschedulable
	spreadFix    = "keep the members of a StatefulSet on different nodes"
)

// reasons completes "it stays, as ...". Only a pod that should have left has a fix.
var reasons = map[reason]struct{ why, fix string }{
	staticPod:            {why: "it is a static pod"},
	finishedPod:          {why: "it has finished"},
	daemonSetPod:         {why: "it belongs to a DaemonSet"},
	noController:         {why: "it has no controller to bring it back"},
	notSelected:          {why: NotSelected},
	keepsData:            {why: "it would lose %s"},
	leftToTaintTool:      {why: "%s, which is for the tool that set the taint to judge"},
	leftToEvictor:        {why: "another tool is emptying the node"},
	keepsCrashing:        {why: "it keeps crashing, and %s does not let it go"},
	memberWouldBeDown:    {why: "it cannot run elsewhere, and %s would be down already"},
	comesBack:            {"it tolerates the cordon, and would only come back", comesBackFix},
	keepsComingBack:      {"its controller keeps putting it on this node", "take the node's name out of the pod's template"},
	replacementLandsHere: {"it tolerates the cordon, and its replacement lands on this node", comesBackFix},
	nowhereToRun:         {NowhereToRun, NowhereToRunFix},
	pinnedAndRefused:     {"it cannot run elsewhere, and %s does not let it stop", "loosen the budget, or give the workload a volume that other nodes can reach"},
	pinnedAndMemberDown:  {"it cannot run elsewhere, and %s is down already", spreadFix},
	pinnedAndLast:        {"it cannot run elsewhere, and in a reboot the Service %s would have no Ready pod", lastOfAllFix},
}

// plan is that of a pod that stays for this reason. The detail takes the place of the text's %s.
func (r reason) plan(detail string) Plan {
	return Plan{Method: Stay, reason: r, Why: strings.Replace(reasons[r].why, "%s", detail, 1), Fix: reasons[r].fix}
}
