package lbderegister

import (
	"slices"

	"github.com/nodeagent/nodeagent/internal/api"
)

// Progress says how far each group that has been found is left. It starts no search.
func (s *Set) Progress() []api.BalancerProgress {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []api.BalancerProgress
	for _, g := range s.groups {
		progress := api.BalancerProgress{Provider: g.Provider, Name: g.Name, Targets: len(g.removals), Stays: g.stays}
		for _, e := range g.removals {
			if !e.confirmedAt.IsZero() {
				progress.Left++
			}
		}
		for _, m := range g.Members {
			switch here := m.OnNode || slices.Contains(s.subject.PodAddrs, m.Addr); {
			case here && g.removals[m.Target] == nil && m.State != Leaving:
				progress.Targets++
			case !here && m.State == Healthy:
				progress.HealthyElsewhere++
			}
		}
		if g.err != nil {
			progress.Error = g.err.Error()
		}
		all = append(all, progress)
	}
	return all
}
