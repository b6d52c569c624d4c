package pods

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// awaitOrder holds back the pods that go last, and those that must go one at a time.
func (mv *move) awaitOrder(p pass) (string, error) {
	switch late := step.Passed(mv.leaveBy(p)); {
	case late || mv.undoing:
	case mv.goesLast() && p.ordinaryLeft:
		return "the other pods, as it goes last", nil
	case mv.downUntilNodeReturns(p.deadlines) && (p.ordinaryLeft || !p.deadlines.EntrancesDrained):
		return "the rest of the drain, as it is down until the node returns", nil
	}
	if mv.plan.Pinned != "" {
		mv.Notes.Add(fmt.Sprintf("%s cannot run elsewhere, as %s: it is down until the node returns", mv.name, mv.plan.Pinned))
	}
	if mv.awaitsMembers() {
		return mv.awaitMembers(p)
	}
	return "", nil
}

// downUntilNodeReturns is true of a pod that nothing will replace, and that should therefore stop last.
func (mv *move) downUntilNodeReturns(deadlines step.Deadlines) bool {
	return deadlines.Forced && mv.wasReady && (mv.plan.Pinned != "" || mv.unreplaced.kind == notScheduled && mv.isLast())
}

// awaitLeavingPods keeps a pod that stays in its Services while those that leave may need it.
func (mv *move) awaitLeavingPods(p pass) (string, error) {
	isNodeLocal := func(s *kubeproxy.Service) bool { return s.NodeLocal }
	switch {
	case !mv.leavesWithMachine(p.deadlines) || mv.outOfTime(p):
		return "", nil
	case p.leavingLeft:
		return "the pods that leave, which may need it", nil
	case slices.ContainsFunc(mv.services, isNodeLocal) && !p.deadlines.EntrancesDrained:
		return "the node's traffic, which may need it", nil
	}
	return mv.awaitNodeEntrances(p)
}

// goesLast holds for a whole StatefulSet or for none of it, or its members would wait for each other.
func (mv *move) goesLast() bool {
	if w := mv.workload; w.owner != nil && w.owner.Kind == "StatefulSet" {
		return slices.ContainsFunc(w.moves, func(member *move) bool { return member.phase != done && goesLast(member.pod) })
	}
	return goesLast(mv.pod)
}

// takeSlot counts the pod among those whose replacements are starting, unless there are limit others.
func (mv *move) takeSlot(limit int) bool {
	mv.mu.Lock()
	defer mv.mu.Unlock()
	if len(mv.starting) < limit {
		mv.starting[mv] = true
	}
	return mv.starting[mv]
}

func (mv *move) freeSlot() {
	mv.mu.Lock()
	held := mv.starting[mv]
	delete(mv.starting, mv)
	mv.mu.Unlock()
	if held {
		mv.Changed()
	}
}

// queued counts the pods that can go only after this one: those of its workload, and any that a budget holds back.
func (mv *move) queued(p pass) int {
	if mv.isReplaced() || mv.plan.Method == Stay {
		return 0
	}
	siblings := 0
	for _, other := range mv.workload.moves {
		if other != mv && other.plan.Method != Stay && !other.isStopping() && !other.exit.begun && !other.isProtected() {
			siblings++
		}
	}
	if mv.disruption.hasBudget {
		return max(siblings, p.refused)
	}
	return siblings
}

// shareEnds is when a pod must stop waiting for traffic that may never end, so that each pod behind it
// has as long, and its successor the time to start.
func (mv *move) shareEnds(p pass) time.Time {
	if mv.plan.Method == Stay {
		return mv.beforeKubelet(p.deadlines.CloseBy())
	}
	end, behind := mv.stopBy(p), time.Duration(mv.queued(p))
	since := slices.MaxFunc([]time.Time{p.deadlines.Start, mv.disruption.allowedAt}, time.Time.Compare)
	return since.Add((end.Sub(since) - behind*(mv.startTakes+2*usualExit+traffic.KubeProxySettle)) / (behind + 1))
}
