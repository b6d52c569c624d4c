package elb

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// joinLag is how long after a node appears its controllers may take to register it.
	joinLag = 5 * time.Minute
	// readingLasts is when a reading no longer shows that the node is not in a group.
	readingLasts = 12 * time.Hour
)

// likelihood says how likely a group is to hold the subject. Lower is likelier.
type likelihood int

const (
	// expected: it held the subject, or something names it.
	expected likelihood = iota
	// probable: it serves this cluster or may, and was last read before this node joined.
	probable
	// unread: nothing recent is known of its targets.
	unread
	// unlikely: it did not hold the subject when it was read.
	unlikely
)

func (s *search) likelihoodOf(g *group) likelihood {
	p := s.provider
	switch {
	case g.Nodes.has(s.self), !g.IP && g.Addrs.hasInstance(p.api.ID), g.attached, s.held[g.ID] != nil, p.configured(g), g.IP && s.reachesPods(g):
		return expected
	case !g.IP && (p.ours(g) || g.TooManyAddrs) && g.ReadAt < s.rec.Nodes[s.self].Since+int64(joinLag.Seconds()):
		return probable
	case age(g.ReadAt) > readingLasts:
		return unread
	}
	return unlikely
}

func (s *search) reachesPods(g *group) bool {
	return g.Addrs.hasAny(s.subject.PodAddrs) || g.Addrs.hasAny(s.subject.NodeAddrs) ||
		g.TooManyAddrs && len(g.Services) == 0 ||
		slices.ContainsFunc(s.subject.Services, func(service lbderegister.Service) bool {
			return slices.Contains(g.Services, serviceKey(service.Namespace, service.Name))
		})
}

// candidates sorts the groups by their likelihood, the likeliest of each first.
func (s *search) candidates(skip func(*group) bool) (sorted [unlikely + 1][]*group) {
	for _, g := range s.rec.Groups {
		if !s.provider.foreign(g) && !skip(g) {
			o := s.likelihoodOf(g)
			sorted[o] = append(sorted[o], g)
		}
	}
	for _, groups := range sorted {
		s.provider.sortByLikelihood(groups)
	}
	return sorted
}

// sortByLikelihood puts first the groups that hold most of the cluster's nodes, then those that may
// be waiting for them, then those read longest ago.
func (p *Provider) sortByLikelihood(groups []*group) {
	score := make(map[*group]int, len(groups))
	for _, g := range groups {
		switch {
		case p.ours(g):
			score[g] = 3 + g.Nodes.count()
		case len(g.Owners) > 0 && (g.ReadAt == 0 || g.Empty):
			score[g] = 2
		case g.Empty:
			score[g] = 1
		}
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(score[b], score[a]), cmp.Compare(a.ReadAt, b.ReadAt))
	})
}

// inOwnNetwork guards against another VPC's machine that has the same private address.
func (s *search) inOwnNetwork(g *group) bool {
	p := s.provider
	if !g.IP || p.named(g) || p.taggedOurs(g) {
		return true
	}
	if s.rec.VPC != "" {
		return g.VPC == s.rec.VPC
	}
	// An instance can be a target only in its own VPC.
	return slices.ContainsFunc(s.rec.Groups, func(other *group) bool {
		return !other.IP && other.VPC == g.VPC && other.Nodes.count() > 0
	})
}
