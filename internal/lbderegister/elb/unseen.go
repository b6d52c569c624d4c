package elb

import (
	"fmt"
	"maps"
	"slices"
)

// reportUnseen reports the groups that are bound to the subject's Services and could not be read, so
// that their pods still get the balancer's time. A group of unknown kind counts as an NLB's.
func (s *search) reportUnseen() {
	p := s.provider
	p.mu.Lock()
	looked := maps.Clone(p.looked)
	p.mu.Unlock()

	var groups []*group
	for _, g := range s.rec.Groups {
		// Without a VPC it was never listed, and its type is unknown.
		if _, read := looked[g.ID]; !read && (g.IP || g.VPC == "") {
			groups = append(groups, g)
		}
	}
	for id, services := range s.rec.Unlisted {
		groups = append(groups, &group{ID: id, Kind: network, Services: services})
	}
	for _, g := range groups {
		s.assumeHeld(g, fmt.Sprintf("target group %.200q cannot be read, so its pods are left to its controller", g.name()),
			func(key string) bool { return slices.Contains(g.Services, key) })
	}
	if s.rec.BoundAt == 0 {
		s.assumeHeld(&group{ID: "unknown", Kind: network}, "the TargetGroupBindings cannot be listed, so any Service may have a target group",
			func(string) bool { return true })
	}
}

func (s *search) assumeHeld(g *group, warning string, bound func(serviceKey string) bool) {
	presumed := g.report(nil)
	for _, service := range s.subject.Services {
		if bound(serviceKey(service.Namespace, service.Name)) {
			presumed.Unseen = append(presumed.Unseen, service.PodAddrs...)
		}
	}
	if len(presumed.Unseen) > 0 {
		presumed.ControllerOnly, presumed.Warnings = true, append(presumed.Warnings, warning)
		s.found(presumed)
	}
}
