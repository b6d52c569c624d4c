package lbderegister

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// PeerCapacity is what the drain knows about who could take over from this node.
type PeerCapacity struct {
	// Alone means that no other node can take traffic, and none is coming.
	Alone bool
	// InZone means that another node of this zone can, or one is coming.
	InZone bool
	// NoEndpointElsewhere are the ports that lead only to pods that nothing will stand in for.
	NoEndpointElsewhere []uint16
	// KeepLast forbids ever removing a group's last healthy target, as for the API server's.
	KeepLast bool
}

const lastTargetFix = "give that balancer a healthy target on another node first"

type shortage int

const (
	lacksNothing shortage = iota
	lacksPeerInZone
	lacksPeer
)

// lacks says what the group would be left without if target went. starting is true when a target
// that would make up for it is on its first checks.
func (g *group) lacks(target Member, isLeaving func(Member) bool) (missing shortage, starting bool) {
	if target.State != Healthy {
		return lacksNothing, false
	}
	has := func(state State, inZone bool) bool {
		return slices.ContainsFunc(g.Members, func(m Member) bool {
			return m.State == state && !isLeaving(m) && (!inZone || m.Zone == "" || m.Zone == target.Zone)
		})
	}
	switch {
	case !has(Healthy, false):
		return lacksPeer, has(Starting, false)
	case g.Zonal && target.Zone != "" && !has(Healthy, true):
		return lacksPeerInZone, has(Starting, true)
	}
	return lacksNothing, false
}

func (g *group) describe(missing shortage, target Member) string {
	if missing == lacksPeerInZone {
		return fmt.Sprintf("another healthy target of %s in %s", g.Name, target.Zone)
	}
	return "another healthy target of " + g.Name
}

// onThisNode needs s.mu.
func (s *Set) onThisNode(m Member) bool {
	return m.OnNode || slices.Contains(s.subject.PodAddrs, m.Addr)
}

// guard returns what the node waits for before it leaves a group, or stays if it should not leave.
func (s *Set) guard(g *group, deadlines step.Deadlines, capacity PeerCapacity) (waiting string, stays bool) {
	for _, m := range g.Members {
		if !m.OnNode || g.removals[m.Target] != nil {
			continue
		}
		missing, starting := g.lacks(m, s.onThisNode)
		if missing == lacksNothing {
			continue
		}
		hope := !capacity.Alone && (missing == lacksPeer || capacity.InZone) && !slices.Contains(capacity.NoEndpointElsewhere, m.Port)
		switch {
		case (starting || hope) && !step.Passed(deadlines.PeerBy()):
			g.refreshAfter(healthInterval)
			return g.describe(missing, m), false
		case missing == lacksPeer && (capacity.KeepLast || capacity.Alone):
			s.options.Notes.Add(ledger.WithFix(fmt.Sprintf("staying in %s, which has no other healthy target", g.Name), lastTargetFix))
			return "", true
		default:
			s.options.Notes.Add(ledger.WithFix("leaving without "+g.describe(missing, m), lastTargetFix))
		}
	}
	return "", false
}

// Check waits while this node is the last healthy target of a group, and another can be expected.
// It comes before the label, which alone is enough to start a deregistration.
func (s *Set) Check(deadlines step.Deadlines, capacity PeerCapacity) step.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startSearch()
	if s.alone = capacity.Alone; s.alone && !s.labeledAt.IsZero() {
		_ = s.options.Checks.Pass() // the other nodes have left since, and undoing the drain tries again
	}
	s.search.wait = min(providerWait, deadlines.Deadline.Sub(deadlines.Start)/5)
	if !s.searched(s.search.known) && !step.Passed(deadlines.PeerBy()) {
		return step.Waiting("the balancers to be found")
	}
	if !s.search.known && s.searched(false) {
		s.options.Notes.Add(ledger.WithFix(fmt.Sprintf("going on by the label and the connection table, as the balancers were not found within %s",
			s.search.wait.Round(time.Second)), doctorFix))
	}
	var waits []string
	for _, g := range s.groups {
		waiting, stays := s.guard(g, deadlines, capacity)
		if waiting != "" {
			waits = append(waits, waiting)
		}
		s.alone = s.alone || stays
	}
	if len(waits) > 0 {
		slices.Sort(waits)
		return step.Waiting(step.List(waits))
	}
	return step.Done("")
}
