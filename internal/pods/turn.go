package pods

import (
	"slices"

	"github.com/nodeagent/nodeagent/internal/step"
)

// awaitTurn holds back the pods that go last, and those that must go one at a time.
func (mv *move) awaitTurn(p pass) (string, error) {
	if mv.goesLast() && p.ordinaryLeft && !step.Passed(mv.stopBy(p).Add(-mv.settle())) {
		return "the other pods, as it goes last", nil
	}
	if mv.plan.Method == OneAtATime {
		return mv.awaitMembers(p)
	}
	return "", nil
}

// goesLast holds for a whole StatefulSet or for none of it, or its members would wait for each other.
func (mv *move) goesLast() bool {
	if w := mv.workload; w.owner != nil && w.owner.Kind == "StatefulSet" {
		return slices.ContainsFunc(w.moves, func(member *move) bool { return !member.done && goesLast(member.pod) })
	}
	return goesLast(mv.pod)
}

func (mv *move) takeSlot() bool {
	if !mv.holdsSlot {
		if mv.holdsSlot = int(mv.replacing.Add(1)) <= mv.Settings.MaxReplacements; !mv.holdsSlot {
			mv.replacing.Add(-1)
		}
	}
	return mv.holdsSlot
}

func (mv *move) freeSlot() {
	if mv.holdsSlot {
		mv.holdsSlot = false
		mv.replacing.Add(-1)
		mv.Changed()
	}
}
