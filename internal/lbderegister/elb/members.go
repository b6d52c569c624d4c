package elb

import (
	"context"
	"net/netip"
	"slices"

	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Members reads a group afresh. OnNode goes by the addresses that the last search was given.
func (p *Provider) Members(ctx context.Context, ref lbderegister.GroupRef) ([]lbderegister.Member, error) {
	p.mu.Lock()
	g, subject := p.held[ref.ID], p.subject
	p.mu.Unlock()
	zonal := g != nil && g.zonal()
	if g == nil {
		g = bareGroup(ref.ID)
	}
	members, err := p.api.read(ctx, g)
	if err != nil {
		return nil, err
	}
	p.markOwn(members, subject)
	p.zones.fill(ctx, members, zonal)
	return members, nil
}

// Remove deregisters targets. One that has left already, or whose group has, is no error.
func (p *Provider) Remove(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target) error {
	ctx = withPriority(ctx, removal)
	g := bareGroup(ref.ID)
	err := p.api.deregister(ctx, g, targets)
	if code := awsclient.Code(err); code != "InvalidTarget" && code != "InvalidInstance" {
		return err
	}
	// One target that has left can fail the call for all of them.
	members, readErr := p.api.read(ctx, g)
	if readErr != nil {
		return err
	}
	return p.api.deregister(ctx, g, slices.DeleteFunc(slices.Clone(targets), func(t lbderegister.Target) bool {
		return !slices.ContainsFunc(members, func(m lbderegister.Member) bool {
			return m.ID == t.ID && m.Port == t.Port && m.State != lbderegister.Leaving
		})
	}))
}

// Restore registers targets again, exactly as they were.
func (p *Provider) Restore(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target) error {
	if len(targets) == 0 {
		return nil
	}
	a, g := p.api, bareGroup(ref.ID)
	var err error
	if g.Kind == classic {
		_, err = call(ctx, a, g.ID, a.CLB.RegisterInstancesWithLoadBalancer,
			&clb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &g.ID, Instances: toInstances(targets)})
	} else {
		_, err = call(ctx, a, g.ID, a.ELB.RegisterTargets,
			&elbv2.RegisterTargetsInput{TargetGroupArn: &g.ID, Targets: toDescriptions(targets)})
	}
	if gone(err) {
		return nil
	}
	// A scan made while the node was away says that it is not in this group.
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[g.ID] == nil {
		p.held[g.ID] = g
	}
	return err
}

func (a api) deregister(ctx context.Context, g *group, targets []lbderegister.Target) (err error) {
	switch {
	case len(targets) == 0:
	case g.Kind == classic:
		_, err = call(ctx, a, g.ID, a.CLB.DeregisterInstancesFromLoadBalancer,
			&clb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &g.ID, Instances: toInstances(targets)})
	default:
		_, err = call(ctx, a, g.ID, a.ELB.DeregisterTargets,
			&elbv2.DeregisterTargetsInput{TargetGroupArn: &g.ID, Targets: toDescriptions(targets)})
	}
	if gone(err) {
		return nil
	}
	return err
}

// read gives no members for a group that has been deleted.
func (a api) read(ctx context.Context, g *group) (members []lbderegister.Member, err error) {
	if g.Kind == classic {
		members, err = a.readClassic(ctx, g)
	} else {
		members, err = a.readTargetGroup(ctx, g)
	}
	if gone(err) {
		return nil, nil
	}
	return members, err
}

// markOwn sets OnNode, and reports whether any member is the node or one of its pods.
func (p *Provider) markOwn(members []lbderegister.Member, subject lbderegister.Subject) (holds bool) {
	for i := range members {
		m := &members[i]
		m.OnNode = m.ID == p.api.ID || hasAddr(subject.NodeAddrs, m.Addr)
		if m.OnNode || hasAddr(subject.PodAddrs, m.Addr) {
			holds = true
			if m.Zone == "" {
				m.Zone = p.api.Zone
			}
		}
	}
	return holds
}

func hasAddr(addrs []netip.Addr, addr netip.Addr) bool {
	return addr.IsValid() && slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Unmap() == addr })
}
