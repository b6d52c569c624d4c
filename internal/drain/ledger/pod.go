package ledger

import (
	"strings"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Pod is what a drain saw of one pod. Each text that has a fix beside it completes "as ...".
type Pod struct {
	Name string
	// Undisturbed means that it goes on running, or ended by itself.
	Undisturbed bool
	// NotMoved says why a pod that should have left the node is still on it.
	NotMoved, NotMovedFix string
	// InServices are those that still sent to it when it stopped.
	InServices                   []string
	WhyInServices, InServicesFix string
	// Unserved are those of its Services that have no Ready pod on another node.
	Unserved []string
	// Overrode names the PodDisruptionBudget, or the member of a StatefulSet, that did not allow the stop.
	Overrode string
	// Protected says why it was not to be stopped before it had finished.
	Protected string
	// Data names the volume that it stayed for, and has lost all the same.
	Data string
	// Dialled means that clients were still connecting to it, though no Service selects it.
	Dialled bool
	// Reset counts the pooled connections that were closed between two requests, as the pod asked.
	Reset int
	// Sessions means that clients were still bound to it.
	Sessions bool
	Traffic
}

// The fixes that a plan gives too.
const (
	UnservedFix  = "run a second replica on another node, or let the pod be replaced first"
	ProtectedFix = "let it finish first, or " + moreTime
	OverrodeFix  = "mend the pods that are not Ready, add replicas, or loosen the budget"
)

// Entry is clean when the pod left its Services before it stopped, nothing was cut or refused when
// it did, and each of those Services has a Ready pod on another node.
func (p Pod) Entry() Entry {
	entry := Entry{Kind: KindPod, Name: p.Name}
	add := func(applies bool, reason Reason, text, fix string) {
		if applies {
			entry.Problems = append(entry.Problems, Problem{reason, text, fix})
		}
	}
	add(p.NotMoved != "", NotMoved, "was not moved, as "+p.NotMoved, p.NotMovedFix)
	if p.Undisturbed {
		return entry
	}
	add(len(p.Unserved) > 0, NoEndpoint, "left "+services(p.Unserved)+" with no Ready pod on another node", UnservedFix)
	add(len(p.InServices) > 0, StillInServices, "was still in "+services(p.InServices)+" when it stopped, as "+p.WhyInServices, p.InServicesFix)
	add(p.Overrode != "", BudgetOverridden, "went down in spite of "+p.Overrode, OverrodeFix)
	add(p.Protected != "", WorkKilled, "was stopped before it had finished, though "+p.Protected, ProtectedFix)
	add(p.Data != "", DataLost, "was stopped by somebody else, and lost "+p.Data, "keep that data on a persistent volume")
	add(p.Dialled, StillArriving, "still got new connections when it stopped, and no Service selects it", "put it behind a Service that selects it, or move its clients first")
	add(p.Reset > 0, ConnectionsCut, "had "+step.Count(p.Reset, "pooled connection")+" reset between two requests, which a request can have crossed",
		"have the application or its clients limit how long a connection lives")
	add(p.Sessions, ConnectionsCut, "may still have had bound clients", moreTime+", or raise nodeagent/sticky-limit")
	// Traffic that was never turned away cannot have stopped, and that has been said.
	p.Quiet = p.Quiet || len(p.Unserved)+len(p.InServices) > 0
	entry.Problems = append(entry.Problems, p.problems(
		"make that sender follow the Service's endpoints, or let the agent reach it (settings aws and haproxy)",
		"have the application or its clients limit how long a connection lives, or raise the pod's annotation nodeagent/stream-grace")...)
	return entry
}

func services(names []string) string {
	if len(names) == 1 {
		return "the Service " + names[0]
	}
	return "the Services " + strings.Join(names, ", ")
}
