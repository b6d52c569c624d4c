package lbderegister

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// providerWait is how long the label and the pods wait for a provider that does not answer.
	providerWait = 15 * time.Second

	doctorFix = "run nodeagent doctor, which checks the agent's access"
)

// Options are what a Set works with.
type Options struct {
	// Providers may block until the Node is known, as that names the cloud.
	Providers func(context.Context) ([]Provider, error)
	// Subject returns what it has, and an error if the pods or Services are missing from it.
	Subject func(context.Context) (Subject, error)
	Label   Label
	// Checks may be nil.
	Checks Checks
	// LabelSettle is the settle time of the balancers that only the label reaches.
	LabelSettle time.Duration
	Journal     *journal.Journal
	Notes       *step.Notes
	Log         *slog.Logger
	// Changed is called when a step may have something new to find.
	Changed func()
}

// Set is the balancers that hold the node or its pods, for the length of one drain.
//
// Its methods only record what is wanted and report what is known. Each group has a goroutine that
// makes the calls, so a balancer that hangs holds up no step and no other balancer.
type Set struct {
	options Options
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// removing is signalled by the first removal, which the search for new groups gives way to.
	removing step.Signal
	// uptime is journal.Uptime.
	uptime func() time.Duration

	mu     sync.Mutex
	groups []*group
	// unseen are the groups that could not be read. They only add to a pod's Reach.
	unseen    []Group
	subject   Subject
	search    search
	labeledAt time.Time
	// alone means that no other node can take the traffic, so the label is not set.
	alone bool
	// restoreBegan is when Restore first ran. Only Restore touches it.
	restoreBegan time.Time
}

type search struct {
	began time.Time
	// wait is less than providerWait in a short drain, once Check has seen the deadlines.
	wait time.Duration
	// known and complete say that Find and FindNew have returned.
	known, complete bool
	// partial means that the subject lacked the pods.
	partial bool
	err     error
}

// NewSet makes no call until a step needs one. Its work ends with ctx.
func NewSet(ctx context.Context, options Options) *Set {
	options.Checks = cmp.Or[Checks](options.Checks, noMarks{})
	s := &Set{options: options, uptime: journal.Uptime}
	s.ctx, s.stop = context.WithCancel(ctx)
	return s
}

// startSearch needs s.mu.
func (s *Set) startSearch() {
	if s.search.began.IsZero() {
		s.search.began = time.Now()
		s.workers.Go(s.runSearch)
	}
}

// searched reports whether a stage of the search has ended, or has taken too long to wait for.
func (s *Set) searched(stage bool) bool {
	return stage || step.Passed(s.search.began.Add(cmp.Or(max(s.search.wait, 0), providerWait)))
}

func (s *Set) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.options.Changed()
}

func (s *Set) runSearch() {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	removing := s.removing.Next()
	providers, err := s.options.Providers(ctx)
	if len(providers) > 0 {
		subject, subjectErr := s.options.Subject(ctx)
		s.update(func() { s.subject, s.search.partial = subject, subjectErr != nil })
		if subjectErr != nil && s.ctx.Err() == nil {
			s.options.Notes.Add(ledger.WithFix(fmt.Sprintf("balancers that send straight to pods may be missed: %v", subjectErr), doctorFix))
		}

		err = s.find(ctx, providers, subject, Provider.Find)
		s.resume(providers)
		s.update(func() { s.search.known = true })
		step.Pause(ctx, removing, time.Second)
		if newErr := s.find(ctx, providers, subject, Provider.FindNew); err == nil {
			err = newErr
		}
	}
	if err != nil && s.ctx.Err() == nil {
		s.options.Notes.Add(ledger.WithFix(fmt.Sprintf("going on by the label and the connection table, as not every balancer could be found: %v", err), doctorFix))
	}
	s.update(func() { s.search.known, s.search.complete, s.search.err = true, true, err })
}

func (s *Set) find(ctx context.Context, providers []Provider, subject Subject, how func(Provider, context.Context, Subject, func(Group)) error) error {
	errs := make([]error, len(providers))
	var all sync.WaitGroup
	for i, provider := range providers {
		all.Go(func() { errs[i] = how(provider, ctx, subject, func(found Group) { s.add(provider, found) }) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (s *Set) add(provider Provider, found Group) {
	for _, warning := range found.Warnings {
		s.options.Notes.Add(warning)
	}
	s.update(func() {
		if len(found.Unseen) > 0 {
			s.unseen = append(s.unseen, found)
			return
		}
		if s.groupOf(found.GroupRef) != nil {
			return
		}
		g := &group{Group: found, provider: provider, readAt: time.Now(), removals: map[Target]*removal{}, returning: map[Target]string{}, ended: map[Target]bool{}}
		if g.hasSlots() {
			g.Recheck = cmp.Or(g.Recheck, time.Second) // the journal does not have it
		}
		s.groups = append(s.groups, g)
		s.workers.Go(func() { s.reconcile(g) })
	})
}

func (s *Set) groupOf(ref GroupRef) *group {
	if i := slices.IndexFunc(s.groups, func(g *group) bool { return g.Provider == ref.Provider && g.ID == ref.ID }); i >= 0 {
		return s.groups[i]
	}
	return nil
}

// resume takes in the removals of an earlier run of this drain. A balancer may have forgotten the
// target by now and still be sending to it.
func (s *Set) resume(providers []Provider) {
	record := s.options.Journal.Record()
	for _, removal := range record.Removals {
		provider := named(providers, removal.Provider)
		if provider == nil {
			continue
		}
		ref, target := fromJournal(removal)
		s.add(provider, Group{GroupRef: ref, Settle: time.Duration(removal.SettleSeconds) * time.Second})
		s.update(func() {
			g := s.groupOf(ref)
			if g.hasSlots() && removal.Pod != "" && !s.search.partial && !slices.Contains(s.subject.PodAddrs, target.Addr) {
				g.end(target) // its pod went while no agent was running
			} else if e := g.want(target, removal.Pod); e.confirmedAt.IsZero() && !g.holds(target) {
				e.confirmedAt = s.timeOf(record.Drain, removal.Confirmed)
			}
			if len(g.Members) == 0 {
				g.refreshAfter(0) // the search did not read it
			}
		})
	}
}

func named(providers []Provider, name string) Provider {
	if i := slices.IndexFunc(providers, func(p Provider) bool { return p.Name() == name }); i >= 0 {
		return providers[i]
	}
	return nil
}

// Groups returns the last reading of every group found so far, and whether the search has ended.
func (s *Set) Groups() (groups []Group, complete bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startSearch()
	for _, g := range s.groups {
		groups = append(groups, g.Group)
	}
	return groups, s.search.complete, s.search.err
}
