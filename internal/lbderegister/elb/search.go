package elb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const parallelReads = 10

// search is one run of Find or FindNew, on its own copy of the record.
type search struct {
	provider *Provider
	subject  lbderegister.Subject
	found    func(lbderegister.Group)
	rec      *record
	// self is this node's position in the record.
	self      int
	held      map[string]*group
	attempted map[string]bool
	errs      []error
	// mayDefer leaves the groups with many healthy targets unread when the account is throttled.
	mayDefer bool
	deferred []string
}

// reading is what a worker hands back to the goroutine that owns the search.
type reading struct {
	group    *group
	members  []lbderegister.Member
	holds    bool
	deferred bool
	err      error
}

func (p *Provider) newSearch(subject lbderegister.Subject, found func(lbderegister.Group)) *search {
	s := &search{provider: p, subject: subject, found: found, rec: p.knownRecord(), attempted: map[string]bool{}}
	p.mu.Lock()
	p.subject = subject
	s.held = maps.Clone(p.held)
	s.rec.VPC = cmp.Or(p.vpc, s.rec.VPC)
	p.mu.Unlock()

	s.rec.index(p.self())
	s.self = s.rec.position(p.api.ID)
	p.zones.learn(s.rec.Nodes)
	for id, g := range s.held {
		if !slices.ContainsFunc(s.rec.Groups, func(g *group) bool { return g.ID == id }) {
			s.rec.Groups = append(s.rec.Groups, new(*g))
		}
	}
	return s
}

func (p *Provider) self() Node { return Node{InstanceID: p.api.ID, Zone: p.api.Zone} }

func (s *search) tried(g *group) bool { return s.attempted[g.ID] }

func (s *search) fail(errs ...error) { s.errs = append(s.errs, errs...) }

// read reads the groups in parallel, and reports each that holds the subject as it comes in.
func (s *search) read(ctx context.Context, groups []*group) {
	readings := make(chan reading, len(groups))
	go func() {
		var workers errgroup.Group
		workers.SetLimit(parallelReads)
		for _, g := range groups {
			workers.Go(func() error {
				readings <- s.readOne(ctx, g)
				return nil
			})
		}
		_ = workers.Wait()
		close(readings)
	}()
	// While the VPC is unknown, a later reading may show that a group is in it.
	var doubtful []reading
	for r := range readings {
		if r.deferred {
			s.deferred = append(s.deferred, r.group.ID)
			continue
		}
		s.attempted[r.group.ID] = true
		if r.err != nil {
			s.fail(r.err)
			continue
		}
		s.rec.note(r.group, r.members)
		if r.holds && !s.inOwnNetwork(r.group) {
			doubtful = append(doubtful, r)
			continue
		}
		s.accept(r)
	}
	for _, r := range doubtful {
		if s.inOwnNetwork(r.group) {
			s.accept(r)
		} else if s.rec.VPC == "" {
			s.provider.warnOnce(fmt.Sprintf("target group %s lists an address of this node, but may be in another VPC, and is left alone: "+
				"name it in aws.targetGroups if it serves this cluster", r.group.name()), nil)
		}
	}
}

func (s *search) readOne(ctx context.Context, g *group) reading {
	p, reader := s.provider, s.provider.api
	// ManyHealthy says nothing of a node that the reading did not count.
	reader.canWait = s.mayDefer && g.ManyHealthy && g.Nodes.has(s.self)
	members, err := reader.read(ctx, g)
	if err != nil || !p.markOwn(members, s.subject) {
		return reading{group: g, members: members, err: err, deferred: errors.Is(err, errDeferred)}
	}
	if g.Attributes.ReadAt == 0 || p.freshAttributes {
		hints, cancel := context.WithTimeout(ctx, hintTimeout)
		defer cancel()
		if err := p.api.readAttributes(hints, g); err != nil {
			p.warnOnce("cannot read a balancer's attributes, so AWS's defaults are assumed", err)
		}
	}
	p.zones.fill(ctx, members, g.zonal())
	return reading{group: g, members: members, holds: true}
}

func (s *search) accept(r reading) {
	p := s.provider
	p.mu.Lock()
	if p.looked[r.group.ID] = r.holds; r.holds {
		p.held[r.group.ID] = new(*r.group)
	}
	p.mu.Unlock()
	if r.holds {
		s.found(r.group.report(r.members))
	}
}
