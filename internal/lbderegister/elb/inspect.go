package elb

import (
	"context"
	"maps"
	"slices"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

var _ lbderegister.Forker = (*Provider)(nil)

// Fork implements lbderegister.Forker. What the fork finds has its attributes read afresh, so that
// a setting that has just been mended is no longer warned of.
func (p *Provider) Fork() lbderegister.Provider {
	fork := New(p.api.Client, p.settings, p.cluster, p.log)
	fork.zones, fork.freshAttributes = p.zones, true
	p.mu.Lock()
	defer p.mu.Unlock()
	fork.known, fork.complete, fork.vpc = p.known, p.complete, p.vpc
	fork.held, fork.logged = maps.Clone(p.held), maps.Clone(p.logged)
	return fork
}

// Misnamed lists the balancers that the settings or the cluster name, and the last scan could not reach.
func (p *Provider) Misnamed() []string {
	rec := p.knownRecord()
	return slices.DeleteFunc(p.Warnings(), func(warning string) bool {
		return slices.ContainsFunc(rec.Groups, func(g *group) bool { return slices.Contains(g.warnings(), warning) })
	})
}

// Probe makes each kind of read that a drain makes, on one target group and one CLB if the account
// has any, and returns the failures.
func (p *Provider) Probe(ctx context.Context) (failures []error) {
	rec := p.knownRecord()
	rec.index(p.self())
	targetGroups, targetGroupErr := p.api.listTargetGroups(ctx)
	classics, classicErr := p.api.listClassic(ctx, rec)
	failures = []error{targetGroupErr, classicErr}
	for _, g := range slices.Concat(first(targetGroups, 1), first(classics, 1)) {
		_, err := p.api.read(ctx, g)
		failures = append(failures, err, p.api.readAttributes(ctx, g), p.api.readTags(ctx, []*group{g}))
	}
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}
