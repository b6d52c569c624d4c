package lbderegister

import (
	"net/netip"
	"slices"
)

// NodeCheckers returns where health checks go on coming from, to a port of the node that balancers have let go of.
func (s *Set) NodeCheckers(port uint16) []netip.Addr {
	return s.checkers(func(target Target, e *exit) bool { return e.pod == "" && target.Port == port })
}

// PodCheckers is NodeCheckers for a pod.
func (s *Set) PodCheckers(pod Pod) []netip.Addr {
	return s.checkers(func(_ Target, e *exit) bool { return e.pod == pod.UID })
}

// checkers leaves out a balancer that has yet to confirm any of those removals, as it may be sending clients.
func (s *Set) checkers(concerns func(Target, *exit) bool) []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	var confirmed, open []netip.Addr
	for _, g := range s.groups {
		for target, e := range g.exits {
			switch {
			case !concerns(target, e):
			case e.confirmedAt.IsZero():
				open = append(open, g.Checkers...)
			default:
				confirmed = append(confirmed, g.Checkers...)
			}
		}
	}
	return slices.DeleteFunc(confirmed, func(addr netip.Addr) bool { return slices.Contains(open, addr) })
}
