package elb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// scanFor bounds one scan, and with the pace, its calls. A large account takes several.
	scanFor        = 4 * time.Minute
	attributesLast = time.Hour
	// giveUpAfter ends a scan in which call after call fails.
	giveUpAfter = 10
)

// scan updates the record: the list of groups, then as many of their targets as time allows.
// blind means that it could read nothing.
func (p *Provider) scan(ctx context.Context, a api, rec *record) (blind bool) {
	ctx, cancel := context.WithTimeout(ctx, scanFor)
	defer cancel()
	rec.index(p.self())
	targetGroupErr, classicErr := p.listGroups(ctx, a, rec)
	p.tag(ctx, a, rec, tagsLast)
	errs := []error{targetGroupErr, classicErr}

	neverRead, rest := p.scanOrder(rec)
	tried, succeeded, streak := 0, 0, 0
	for _, g := range slices.Concat(neverRead, rest) {
		err := p.refresh(ctx, a, rec, g)
		if outOfTime(ctx, err) {
			break
		}
		tried++
		if g.ReadAt != 0 && age(g.ReadAt) <= scanFor {
			succeeded, streak = succeeded+1, 0
		} else {
			streak++
		}
		if errs = append(errs, err); streak == giveUpAfter {
			break
		}
	}
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil || errors.Is(err, errOutOfTime) })
	rec.Problem = ""
	if len(errs) > 0 {
		rec.Problem = errs[0].Error()
	}
	blind = len(errs) > 0 && succeeded == 0 && (tried > 0 || targetGroupErr != nil)
	rec.Complete = rec.Complete || !blind && targetGroupErr == nil && tried >= len(neverRead)
	rec.ScannedAt = time.Now().Unix()
	return blind
}

// scanOrder alternates between the cluster's groups and the others, the oldest reading first,
// so that the cluster's own are read in every scan unless there are very many.
func (p *Provider) scanOrder(rec *record) (neverRead, rest []*group) {
	var own, others []*group
	for _, g := range rec.Groups {
		switch {
		case p.foreign(g):
		case g.ReadAt == 0:
			neverRead = append(neverRead, g)
		case p.ours(g):
			own = append(own, g)
		case g.Kind != classic:
			others = append(others, g)
		}
	}
	p.sortByLikelihood(neverRead)
	oldest := func(a, b *group) int { return cmp.Compare(a.ReadAt, b.ReadAt) }
	slices.SortStableFunc(own, oldest)
	slices.SortStableFunc(others, oldest)
	for i := range max(len(own), len(others)) {
		if i < len(own) {
			rest = append(rest, own[i])
		}
		if i < len(others) {
			rest = append(rest, others[i])
		}
	}
	return neverRead, rest
}

func (p *Provider) refresh(ctx context.Context, a api, rec *record, g *group) error {
	// The listing shows a CLB's instances, but not whether enough of them are healthy.
	if g.Kind != classic || g.ReadAt == 0 || g.ManyHealthy || g.Nodes.count() >= manyTargets {
		members, err := a.read(ctx, g)
		if err != nil {
			return err
		}
		rec.note(g, members)
	}
	// Only its own node can tell that a pod is in an unbound ip group.
	wanted := p.ours(g) || g.IP && !g.Empty && len(rec.Groups) <= smallAccount
	if wanted && (age(g.Attributes.ReadAt) > attributesLast || g.warnings() != nil) {
		return a.readAttributes(ctx, g)
	}
	return nil
}

func outOfTime(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, errOutOfTime)
}

// warningsIn lists what a record says will go wrong when this node leaves.
func (p *Provider) warningsIn(rec *record) []string {
	var warnings []string
	self := rec.position(p.api.ID)
	for _, g := range rec.Groups {
		if p.ours(g) && (g.Nodes.has(self) || self < 0 || g.IP) {
			warnings = append(warnings, g.warnings()...)
		}
	}
	for _, name := range rec.Unreachable {
		warnings = append(warnings, fmt.Sprintf("target group %.200q is in another account, where the agent cannot see or remove targets: "+
			"only its controller does", name))
	}
	if !rec.Complete || rec.Problem != "" {
		return warnings
	}
	for _, name := range slices.Concat(p.settings.TargetGroups, p.settings.ClassicLoadBalancers) {
		if !slices.ContainsFunc(rec.Groups, func(g *group) bool { return g.namedIn([]string{name}) }) {
			warnings = append(warnings, fmt.Sprintf("the last scan of %s found no balancer %q: correct aws.targetGroups or aws.classicLoadBalancers", p.api.Region, name))
		}
	}
	return warnings
}
