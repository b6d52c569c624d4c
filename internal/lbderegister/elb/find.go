package elb

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// maxGuesses bounds one search's reads of groups that are probable or unread.
	maxGuesses = 200
	// spareReads is what FindNew spends on unlikely groups in a large account that is not throttled.
	spareReads = 5
)

// Find reads the groups that the record points to. Until a scan has finished, it goes on to scan
// the account itself. It calls found for one group at a time.
//
// The label waits for Find, lest the node be a group's last healthy target. So when the account is
// throttled, Find leaves to FindNew the groups that have healthy targets to spare.
func (p *Provider) Find(ctx context.Context, subject lbderegister.Subject, found func(lbderegister.Group)) error {
	p.mu.Lock()
	p.looked = map[string]bool{}
	complete := p.complete
	p.mu.Unlock()
	if !complete {
		p.reload(ctx)
	}
	s := p.newSearch(subject, found)
	urgent := withPriority(ctx, blockingLabel)
	s.mayDefer = s.rec.Complete
	groups := s.candidates(func(*group) bool { return false })
	s.read(urgent, slices.Concat(groups[expected], first(groups[probable], maxGuesses)))
	p.mu.Lock()
	p.deferred = s.deferred
	p.mu.Unlock()
	if s.rec.Complete {
		return summary(s.errs)
	}

	// Each pass reads what the one before could not know of. Tags take long, so they come last.
	targetGroupErr, classicErr := p.listGroups(urgent, p.api, s.rec)
	s.fail(targetGroupErr, classicErr)
	s.read(urgent, slices.DeleteFunc(s.candidates(s.tried)[expected], func(g *group) bool { return !p.named(g) }))
	p.tag(urgent, p.api, s.rec, readingLasts)
	groups = s.candidates(s.tried)
	s.read(urgent, slices.Concat(groups[expected], groups[probable]))
	s.read(ctx, groups[unread])
	s.rec.Complete = summary(s.errs) == nil
	p.remember(s.rec.encode(), s.rec.Complete)
	return summary(s.errs)
}

// FindNew reads what Find has deferred, and lists the account again. In a small one it then reads every
// group that has not been found. In a large one it reads those that are new or likely, and a few of the rest.
// Last, it reports the bound groups that could not be read.
func (p *Provider) FindNew(ctx context.Context, subject lbderegister.Subject, found func(lbderegister.Group)) error {
	p.mu.Lock()
	deferred := p.deferred
	p.deferred = nil
	p.mu.Unlock()
	p.reload(ctx)
	s := p.newSearch(subject, found)
	defer s.reportUnseen()
	s.read(withPriority(ctx, finding), slices.DeleteFunc(slices.Clone(s.rec.Groups), func(g *group) bool { return !slices.Contains(deferred, g.ID) }))
	s.fail(p.listGroups(ctx, p.api, s.rec))
	if p.settings.ClusterName != "" {
		p.tag(ctx, p.api, s.rec, readingLasts)
	}
	p.mu.Lock()
	looked := maps.Clone(p.looked)
	p.mu.Unlock()

	groups := s.candidates(func(g *group) bool { return looked[g.ID] })
	if all := slices.Concat(groups[:]...); len(all) <= smallAccount {
		s.read(ctx, all)
		return summary(s.errs)
	}
	groups = s.candidates(func(g *group) bool { _, read := looked[g.ID]; return read })
	guesses := slices.Concat(groups[probable], groups[unread])
	// The listing has just shown each CLB's instances.
	spare := slices.DeleteFunc(groups[unlikely], func(g *group) bool { return g.Kind == classic })
	if p.api.queue.throttled() {
		spare = nil
	}
	s.read(ctx, slices.Concat(groups[expected], first(guesses, maxGuesses), first(spare, spareReads)))
	if left := len(guesses) - maxGuesses; left > 0 {
		s.fail(fmt.Errorf("%d target groups that may hold this node were not read, to spare the account's rate limit: name its groups in aws.targetGroups", left))
	}
	return summary(s.errs)
}

// reload takes the shared record if it can be had soon.
func (p *Provider) reload(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout/3)
	defer cancel()
	data, _, err := p.cluster.Load(ctx)
	if err != nil {
		return
	}
	if rec, err := decode(data); err == nil && rec.ScannedAt != 0 {
		p.remember(data, rec.Complete)
	}
}

func first(groups []*group, n int) []*group { return groups[:min(n, len(groups))] }
