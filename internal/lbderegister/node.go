package lbderegister

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// SetLabel sets the exclusion label, unless the traffic has nowhere else to go.
func (s *Set) SetLabel(ctx context.Context, _ step.Deadlines) step.Answer {
	s.mu.Lock()
	alone := s.alone
	s.mu.Unlock()
	if alone {
		return step.Done("not set, as no other node can take the traffic")
	}
	if err := s.options.Label.Exclude(ctx); err != nil {
		return step.WaitingForAPI(err)
	}
	s.noteLabeled()
	return step.Done("")
}

// Deregister removes the node from every group that holds it, and waits to read that back.
func (s *Set) Deregister(budget step.Deadlines, outlook PeerCapacity) step.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startSearch()
	var waits, left []string
	errs := []error{s.search.err}
	for _, g := range s.groups {
		waiting, stays := s.guard(g, budget, outlook)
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
		switch wanted, confirmed := g.nodeExits(); {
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

func (g *group) nodeExits() (wanted, confirmed int) {
	for _, e := range g.exits {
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
	for target, e := range g.exits {
		if e.pod == "" {
			targets = append(targets, target)
		}
	}
	for _, m := range g.Members {
		if m.OnNode && g.exits[m.Target] == nil {
			targets = append(targets, m.Target)
		}
	}
	return targets
}

// NodePorts returns the node's ports that a balancer is known to target.
func (s *Set) NodePorts() []uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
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

// NodeRemoval says when the last balancer let go of one of the node's ports, which is zero until
// all have, and how long they may go on sending. leaves is false for a port that stays in service.
// Port zero stands for an entrance whose port is not known.
func (s *Set) NodeRemoval(port uint16) (at time.Time, settle time.Duration, leaves bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var removal latest
	known, byLabel := false, false
	for _, g := range s.groups {
		for _, target := range g.nodeTargets() {
			if port != 0 && target.Port != port {
				continue
			}
			known = true
			switch e := g.exits[target]; {
			case g.stays:
				return time.Time{}, 0, false
			case e != nil && !e.confirmedAt.IsZero():
				removal.add(e.confirmedAt, g.Settle)
			case e != nil && g.givenUp(e):
				byLabel = true
			default:
				return time.Time{}, 0, true
			}
		}
	}
	switch {
	case (byLabel || !known) && s.alone:
		return time.Time{}, 0, false
	case (byLabel || !known) && s.labeledAt.IsZero():
		return time.Time{}, 0, true
	case byLabel || !known || (port == 0 || s.search.err != nil) && !s.labeledAt.IsZero():
		removal.add(s.labeledAt, s.options.LabelSettle)
	}
	return removal.at, removal.settle, true
}

// latest combines several removals into the one that is safe for all of them.
type latest struct {
	at     time.Time
	settle time.Duration
}

func (l *latest) add(at time.Time, settle time.Duration) {
	if at.After(l.at) {
		l.at = at
	}
	l.settle = max(l.settle, settle)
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
