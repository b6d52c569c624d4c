package lbderegister

import (
	"errors"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Deregister removes the node from every group that holds it, and waits to read that back.
func (s *Set) Deregister(deadlines step.Deadlines, capacity PeerCapacity) step.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startSearch()
	var waits, left []string
	errs := []error{s.search.err}
	for _, g := range s.groups {
		waiting, stays := s.guard(g, deadlines, capacity)
		if waiting != "" {
			waits = append(waits, waiting)
		}
		if g.stays = stays; waiting != "" || stays {
			continue
		}
		for _, m := range g.Members {
			if m.OnNode {
				g.want(m.Target, "")
			}
		}
		switch wanted, confirmed := g.nodeRemovals(); {
		case wanted == 0:
		case confirmed == wanted:
			left = append(left, g.Name)
		case g.err != nil:
			errs = append(errs, g.err)
		default:
			waits = append(waits, g.Name+" to confirm")
		}
	}
	slices.Sort(waits)
	slices.Sort(left)
	switch err := errors.Join(errs...); {
	case len(waits) > 0:
		return step.Waiting(step.List(waits))
	case !s.search.complete:
		return step.Waiting("the search for balancers to end")
	case err != nil:
		return step.Failed(err)
	case len(left) == 0:
		return step.Done("no balancer to ask")
	}
	return step.Done("left " + step.List(left))
}

func (g *group) nodeRemovals() (wanted, confirmed int) {
	for _, e := range g.removals {
		if e.pod == "" {
			wanted++
			if !e.confirmedAt.IsZero() {
				confirmed++
			}
		}
	}
	return wanted, confirmed
}

// nodeTargets returns the targets that are the node itself, or were until they left.
func (g *group) nodeTargets() []Target {
	var targets []Target
	for target, e := range g.removals {
		if e.pod == "" {
			targets = append(targets, target)
		}
	}
	for _, m := range g.Members {
		if m.OnNode && g.removals[m.Target] == nil {
			targets = append(targets, m.Target)
		}
	}
	return targets
}

// NodePorts returns the node's ports that a balancer is known to target.
func (s *Set) NodePorts() []uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodePorts()
}

func (s *Set) nodePorts() []uint16 {
	var ports []uint16
	for _, g := range s.groups {
		for _, target := range g.nodeTargets() {
			if target.Port != 0 {
				ports = append(ports, target.Port)
			}
		}
	}
	return ports
}

// nodeRecheck paces Recheck, as an account's calls are few.
const nodeRecheck = 20 * time.Second

// Recheck is for a port that still gets traffic long after its removal: a controller that had not
// yet seen the label may have registered the node again.
func (s *Set) Recheck(port uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		if slices.ContainsFunc(g.nodeTargets(), func(t Target) bool { return t.Port == port }) {
			g.refreshAfter(nodeRecheck)
		}
	}
}
