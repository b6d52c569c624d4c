package ledger

import (
	"fmt"
	"net/netip"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Traffic is what was last seen of the traffic to an entrance or a pod.
type Traffic struct {
	// Quiet means that it was proved that nothing new arrives.
	Quiet bool
	// Late counts the connections that arrived after the settle time. LateFrom sent the newest.
	Late     int
	LateFrom netip.Addr
	// Cut counts the connections in use that were reset, or were still open at the stop.
	Cut int
	// Unseen says why the connection table may not show the traffic. It completes "as ...".
	Unseen, UnseenFix string
}

// problems takes the fixes that differ between an entrance and a pod.
func (t Traffic) problems(lateFix, cutFix string) (problems []Problem) {
	switch {
	case t.Unseen != "":
		problems = append(problems, Problem{Unseen, "was waited for by the clock, as " + t.Unseen, t.UnseenFix})
	case t.Quiet:
	case t.Late > 0:
		text := fmt.Sprintf("still got new connections at the end: %d after its settle time, the last from %s", t.Late, t.LateFrom)
		problems = append(problems, Problem{StillArriving, text, lateFix})
	default:
		problems = append(problems, Problem{NotQuiet, "had no time to prove that its traffic had stopped", moreTime})
	}
	if t.Cut > 0 {
		problems = append(problems, Problem{ConnectionsCut, "had " + step.Count(t.Cut, "connection") + " still in use at the end", cutFix})
	}
	return problems
}

const moreTime = "give the drain more time, with the Node's annotation nodeagent/timeout"
