package lbderegister

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// dryRunSearch is how long a dry run looks for balancers, as somebody waits for its answer.
const dryRunSearch = 8 * time.Second

// Forker is a Provider that keeps the state of a search, which a dry run must not share with a drain.
type Forker interface {
	Provider
	// Fork returns a provider that knows the same, and passes nothing back.
	Fork() Provider
}

// Plan is what leaving the balancers would come to.
type Plan struct {
	Groups []PlannedGroup
	// Waiting is what the node would wait for before it leaves any.
	Waiting string
	Label   bool
}

// PlannedGroup is a group that holds the node or its pods.
type PlannedGroup struct {
	Group
	// Ports are the node's own that it targets. Pods counts the node's pods in it.
	Ports                  []uint16
	Pods, HealthyElsewhere int
	Stays                  bool
}

// DryRun is a Set that reads the balancers once, and from then on changes only its own copy of them.
type DryRun struct {
	*Set
	changed step.Signal
}

// NewDryRun is NewSet with providers that only record, and without the label, the health checks and the journal.
func NewDryRun(ctx context.Context, options Options) *DryRun {
	d, given := new(DryRun), options
	// With the real journal, the search would take up the removals of a real drain.
	options.Journal, options.Label, options.Checks = journal.InMemory(), noMarks{}, noMarks{}
	options.Changed = func() {
		d.changed.Wake()
		given.Changed()
	}
	options.Providers = func(ctx context.Context) ([]Provider, error) {
		d.removing.Wake() // the search need not wait for a first removal
		ctx, cancel := context.WithTimeout(ctx, dryRunSearch)
		defer cancel()
		providers, err := given.Providers(ctx)
		recorders := make([]Provider, len(providers))
		for i, provider := range providers {
			if forker, ok := provider.(Forker); ok {
				provider = forker.Fork()
			}
			recorders[i] = &recorder{actual: provider, members: map[GroupRef][]Member{}}
		}
		return recorders, err
	}
	d.Set = NewSet(ctx, options)
	return d
}

// Search returns the groups once all have been found, and why some may be missing.
func (d *DryRun) Search(ctx context.Context) ([]Group, error) {
	for {
		woken := d.changed.Next()
		groups, complete, err := d.Groups()
		if complete {
			return groups, err
		}
		if !step.Pause(ctx, woken, time.Second) {
			return groups, ctx.Err()
		}
	}
}

// Plan runs the drain's own steps, without waiting for any peer.
func (d *DryRun) Plan(ctx context.Context, deadlines step.Deadlines, capacity PeerCapacity) (Plan, error) {
	groups, _ := d.Search(ctx) // a failure is in the notes
	var plan Plan
	if answer := d.Check(deadlines, capacity); answer.IsWaiting() {
		plan.Waiting = answer.Text
	}
	var passed step.Deadlines
	d.Check(passed, capacity)
	d.SetLabel(ctx, passed)
	for woken := d.changed.Next(); d.Deregister(passed, capacity).IsWaiting(); woken = d.changed.Next() {
		if !step.Pause(ctx, woken, time.Second) {
			return Plan{}, ctx.Err()
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	plan.Label = !d.labeledAt.IsZero()
	for _, g := range groups {
		plan.Groups = append(plan.Groups, d.planned(g))
	}
	slices.SortFunc(plan.Groups, func(a, b PlannedGroup) int { return cmp.Compare(a.Name, b.Name) })
	return plan, nil
}

// planned needs s.mu.
func (s *Set) planned(g Group) PlannedGroup {
	r := PlannedGroup{Group: g, Stays: s.groupOf(g.GroupRef).stays}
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

type noMarks struct{}

func (noMarks) Exclude(context.Context) error { return nil }
func (noMarks) Include(context.Context) error { return nil }
func (noMarks) Fail()                         {}
func (noMarks) Pass() error                   { return nil }

// recorder lets only the search reach the balancer. Removals change its copy of what was found.
type recorder struct {
	actual  Provider
	mu      sync.Mutex
	members map[GroupRef][]Member
}

func (p *recorder) Name() string { return p.actual.Name() }

func (p *recorder) Find(ctx context.Context, subject Subject, found func(Group)) error {
	ctx, cancel := context.WithTimeout(ctx, dryRunSearch)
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

func (*recorder) FindNew(context.Context, Subject, func(Group)) error { return nil }

func (p *recorder) Members(_ context.Context, group GroupRef) ([]Member, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.members[group]), nil
}

func (p *recorder) Remove(_ context.Context, group GroupRef, targets []Target) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, m := range p.members[group] {
		if slices.Contains(targets, m.Target) {
			p.members[group][i].State = Leaving
		}
	}
	return nil
}

func (*recorder) Restore(context.Context, GroupRef, []Target) error { return nil }
