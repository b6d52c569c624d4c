package lbderegister

import (
	"net/netip"
	"slices"
)

// PodCheckers returns where health checks go on coming from, to a pod that balancers have let go of.
func (s *Set) PodCheckers(pod Pod) []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkers(func(_ Target, e *removal) bool { return e.pod == pod.UID })
}

// checkers leaves out a balancer that has yet to confirm any of those removals, as it may be sending clients.
// It needs s.mu.
func (s *Set) checkers(concerns func(Target, *removal) bool) []netip.Addr {
	var confirmed, open []netip.Addr
	for _, g := range s.groups {
		for target, e := range g.removals {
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
