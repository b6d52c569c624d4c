package lbderegister

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// rehearsalSearch is how long a rehearsal looks for balancers, as somebody waits for its answer.
const rehearsalSearch = 8 * time.Second

// Forker is a Provider that keeps the state of a search, which a rehearsal must not share with a drain.
type Forker interface {
	Provider
	// Fork returns a provider that knows the same, and passes nothing back.
	Fork() Provider
}

// Rehearsal is what leaving the balancers would come to.
type Rehearsal struct {
	Groups []RehearsedGroup
	// Waiting is what the node would wait for before it leaves any.
	Waiting string
	Label   bool
}

// RehearsedGroup is a group that holds the node or its pods.
type RehearsedGroup struct {
	Group
	// Ports are the node's own that it targets. Pods counts the node's pods in it.
	Ports                  []uint16
	Pods, HealthyElsewhere int
	Stays                  bool
}

// Pretend makes the Set read the balancers once, and then only act as if it changed them or the
// label. It must come before any other call.
func (s *Set) Pretend() {
	providers := s.options.Providers
	// With the real journal, the search would take up the removals of a real drain.
	s.options.Journal, s.options.Label = journal.InMemory(), noLabel{}
	s.options.Providers = func(ctx context.Context) ([]Provider, error) {
		s.removing.Wake() // there is no removal for the search to give way to
		ctx, cancel := context.WithTimeout(ctx, rehearsalSearch)
		defer cancel()
		actual, err := providers(ctx)
		pretenders := make([]Provider, len(actual))
		for i, provider := range actual {
			if forker, ok := provider.(Forker); ok {
				provider = forker.Fork()
			}
			pretenders[i] = &pretender{actual: provider, members: map[GroupRef][]Member{}}
		}
		return pretenders, err
	}
}

// Search returns the groups once all have been found, and why some may be missing.
// changed is the signal that Options.Changed wakes.
func (s *Set) Search(ctx context.Context, changed *step.Signal) ([]Group, error) {
	for {
		woken := changed.Next()
		groups, complete, err := s.Groups()
		if complete {
			return groups, err
		}
		if !step.Pause(ctx, woken, time.Second) {
			return groups, ctx.Err()
		}
	}
}

// Rehearse runs the drain's own steps on a Set that pretends, without waiting for any peer.
func (s *Set) Rehearse(ctx context.Context, budget step.Deadlines, outlook PeerCapacity, changed *step.Signal) (Rehearsal, error) {
	if _, pretends := s.options.Label.(noLabel); !pretends {
		return Rehearsal{}, errors.New("a rehearsal needs a Set that pretends")
	}
	groups, _ := s.Search(ctx, changed) // a failure is in the notes
	var rehearsal Rehearsal
	if answer := s.Check(budget, outlook); answer.IsWaiting() {
		rehearsal.Waiting = answer.Text
	}
	var spent step.Deadlines
	s.Check(spent, outlook)
	s.SetLabel(ctx, spent)
	for woken := changed.Next(); s.Deregister(spent, outlook).IsWaiting(); woken = changed.Next() {
		if !step.Pause(ctx, woken, time.Second) {
			return Rehearsal{}, ctx.Err()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	rehearsal.Label = !s.labeledAt.IsZero()
	for _, g := range groups {
		rehearsal.Groups = append(rehearsal.Groups, s.rehearsed(g))
	}
	slices.SortFunc(rehearsal.Groups, func(a, b RehearsedGroup) int { return cmp.Compare(a.Name, b.Name) })
	return rehearsal, nil
}

// rehearsed needs s.mu.
func (s *Set) rehearsed(g Group) RehearsedGroup {
	r := RehearsedGroup{Group: g, Stays: s.groupOf(g.GroupRef).stays}
	pods := map[string]bool{}
	for _, m := range g.Members {
		switch {
		case m.OnNode:
			r.Ports = append(r.Ports, m.Port)
		case s.onThisNode(m):
			pods[m.Addr.String()] = true
		case m.State == Healthy:
			r.HealthyElsewhere++
		}
	}
	slices.Sort(r.Ports)
	r.Ports, r.Pods = slices.Compact(r.Ports), len(pods)
	return r
}

type noLabel struct{}

func (noLabel) Exclude(context.Context) error { return nil }
func (noLabel) Include(context.Context) error { return nil }

// pretender lets only the search reach the balancer. Removals change its copy of what was found.
type pretender struct {
	actual  Provider
	mu      sync.Mutex
	members map[GroupRef][]Member
}

func (p *pretender) Name() string { return p.actual.Name() }

func (p *pretender) Find(ctx context.Context, subject Subject, found func(Group)) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalSearch)
	defer cancel()
	keep := func(g Group) {
		p.mu.Lock()
		p.members[g.GroupRef] = slices.Clone(g.Members)
		p.mu.Unlock()
		found(g)
	}
	err := p.actual.Find(ctx, subject, keep)
	return cmp.Or(err, p.actual.FindNew(ctx, subject, keep))
}

func (*pretender) FindNew(context.Context, Subject, func(Group)) error { return nil }

func (p *pretender) Members(_ context.Context, group GroupRef) ([]Member, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.members[group]), nil
}

func (p *pretender) Remove(_ context.Context, group GroupRef, targets []Target) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, m := range p.members[group] {
		if slices.Contains(targets, m.Target) {
			p.members[group][i].State = Leaving
		}
	}
	return nil
}

func (*pretender) Restore(context.Context, GroupRef, []Target) error { return nil }
