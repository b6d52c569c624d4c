package lbderegister

import (
	"net/netip"
	"time"
)

// Removal says how far the balancers have let go of one of the node's ports.
type Removal struct {
	// At is when the last of them did, and zero until all have.
	At time.Time
	// Settle is how long they may go on sending after that.
	Settle time.Duration
	// Stays is true for a port that stays in service.
	Stays bool
	// Checkers are the addresses that their health checks go on coming from.
	Checkers []netip.Addr
}

// NodeRemovals is the Removal of each of the node's ports at one moment.
type NodeRemovals struct {
	// Searching is true until the rest can be relied on.
	Searching bool
	// Targeted are the ports that a balancer is known to target.
	Targeted []uint16
	// ByPort has those, and port zero, which stands for an entrance whose port is not known.
	ByPort map[uint16]Removal
	// Other is for any other port. Only the label takes it out of its balancers.
	Other Removal
}

// Of returns the Removal of a port.
func (r NodeRemovals) Of(port uint16) Removal {
	if removal, known := r.ByPort[port]; known {
		return removal
	}
	return r.Other
}

// NodeRemovals starts no search.
func (s *Set) NodeRemovals() NodeRemovals {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := NodeRemovals{Searching: s.search.began.IsZero() || !s.searched(s.search.complete), Targeted: s.nodePorts(), ByPort: map[uint16]Removal{}}
	for _, port := range append([]uint16{0}, all.Targeted...) {
		of := s.removalOf(port)
		of.Checkers = s.checkers(func(target Target, e *removal) bool { return e.pod == "" && target.Port == port })
		all.ByPort[port] = of
	}
	all.Other = s.removalByLabel(Removal{})
	return all
}

// removalOf needs s.mu. Port zero covers all ports.
func (s *Set) removalOf(port uint16) Removal {
	var last Removal
	known, givenUp := false, false
	for _, g := range s.groups {
		for _, target := range g.nodeTargets() {
			if port != 0 && target.Port != port {
				continue
			}
			known = true
			switch e := g.removals[target]; {
			case g.stays:
				return Removal{Stays: true}
			case e != nil && !e.confirmedAt.IsZero():
				last.add(e.confirmedAt, g.Settle)
			case e != nil && g.givenUp(e):
				givenUp = true
			default:
				return Removal{}
			}
		}
	}
	if givenUp || !known {
		return s.removalByLabel(last)
	}
	// A balancer that no provider has found may send to the port too.
	if (port == 0 || s.search.err != nil) && !s.labeledAt.IsZero() {
		last.add(s.labeledAt, s.options.LabelSettle)
	}
	return last
}

// removalByLabel completes the removal of a port that depends on the label. It needs s.mu.
func (s *Set) removalByLabel(confirmed Removal) Removal {
	if s.alone || s.labeledAt.IsZero() {
		return Removal{Stays: s.alone}
	}
	confirmed.add(s.labeledAt, s.options.LabelSettle)
	return confirmed
}

// add takes in one more balancer, so that the result is safe for all of them.
func (r *Removal) add(at time.Time, settle time.Duration) {
	if at.After(r.At) {
		r.At = at
	}
	r.Settle = max(r.Settle, settle)
}
