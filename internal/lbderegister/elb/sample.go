package elb

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// wideGroup is how many instances make a group too large for every leaving node to read whole.
	wideGroup = 100
	// maxPorts keeps out a group whose instances each have a port of their own.
	maxPorts = 4
	// peersInZone and peersElsewhere are how many other nodes a sample names.
	peersInZone, peersElsewhere = 8, 4
)

// pickSample names this node and a few others of a wide group. It is nil for any other group.
// The choice is random, so that the nodes that leave together do not all count on the same peers.
func (s *search) pickSample(g *group) []string {
	if s.provider.readsWhole || g.IP || len(g.Ports) == 0 || g.Nodes.count() < wideGroup {
		return nil
	}
	self, nodes := s.provider.self(), s.rec.Nodes
	sample, near, far := []string{self.InstanceID}, 0, 0
	for _, i := range rand.Perm(len(nodes)) {
		switch inZone := nodes[i].Zone == self.Zone; {
		case i == s.self || !g.Nodes.has(i):
		case inZone && near < peersInZone:
			sample, near = append(sample, nodes[i].ID), near+1
		case !inZone && far < peersElsewhere:
			sample, far = append(sample, nodes[i].ID), far+1
		}
	}
	return sample
}

// readSample reads the group's sample, or the whole group if it has none or that is not enough.
// mustHold says that the node's absence would be a surprise.
func (p *Provider) readSample(ctx context.Context, g *group, mustHold bool) (members []lbderegister.Member, whole bool, err error) {
	if g.sample != nil {
		members, err = p.api.read(ctx, g, g.sample...)
		if code := awsclient.Code(err); err != nil && code != "InvalidTarget" && code != "InvalidInstance" {
			return nil, false, err
		}
		p.zones.fill(ctx, members, false)
		if err == nil && p.settles(g, members, mustHold) {
			return members, false, nil
		}
	}
	members, err = p.api.read(ctx, g)
	return members, true, err
}

// settles reports whether the rest of the group could not change what a drain does.
func (p *Provider) settles(g *group, sample []lbderegister.Member, mustHold bool) bool {
	var holds, serves, hasPeer bool
	for _, m := range sample {
		healthy := m.State == lbderegister.Healthy
		if m.ID == p.api.ID {
			holds, serves = true, serves || healthy
		} else if healthy && (!g.zonal() || m.Zone == p.api.Zone) {
			hasPeer = true
		}
	}
	if !holds {
		return !mustHold && len(sample) > 0 // If nobody is there, the ports have changed.
	}
	return hasPeer || !serves
}

// portsOf is nil if there are too many to ask for.
func portsOf(members []lbderegister.Member) (ports []uint16) {
	for _, m := range members {
		if slices.Contains(ports, m.Port) {
			continue
		}
		if ports = append(ports, m.Port); len(ports) > maxPorts {
			return nil
		}
	}
	return ports
}
