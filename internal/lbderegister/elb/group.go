package elb

import (
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

type kind string

const (
	application kind = "alb"
	network     kind = "nlb"
	classic     kind = "clb"
)

// group is what is known of a target group or a CLB. Times are Unix seconds, and zero for never.
type group struct {
	// ID is a target group's ARN or a CLB's name.
	ID   string `json:"id"`
	Kind kind   `json:"kind"`
	IP   bool   `json:"ip,omitempty"`
	VPC  string `json:"vpc,omitempty"`
	// Balancer is the ARN of the NLB whose cross-zone setting the group inherits.
	Balancer string `json:"balancer,omitempty"`
	// Ports are a CLB's instance ports.
	Ports []uint16 `json:"ports,omitempty"`

	// Owners are the clusters that the tags name.
	Owners   []string `json:"owners,omitempty"`
	TaggedAt int64    `json:"taggedAt,omitempty"`
	// Services are bound to the group, as namespace/name.
	Services []string `json:"services,omitempty"`
	// attached means attached to this instance's Auto Scaling group.
	attached bool

	ReadAt int64 `json:"readAt,omitempty"`
	// Nodes are the members among the record's nodes, and Addrs the other targets.
	Nodes bitset  `json:"nodes,omitempty"`
	Addrs addrSet `json:"addrs,omitempty"`
	// TooManyAddrs means that there were too many addresses to keep.
	TooManyAddrs bool `json:"crowded,omitempty"`
	Empty        bool `json:"empty,omitempty"`
	// ManyHealthy means that it had so many healthy targets that no one node was near being its last.
	ManyHealthy bool `json:"ample,omitempty"`

	Attributes attributes `json:"attributes,omitzero"`
}

// bareGroup is all that an ID tells. An unknown target group counts as an NLB's, which lags most.
func bareGroup(id string) *group {
	if strings.HasPrefix(id, "arn:") {
		return &group{ID: id, Kind: network}
	}
	return &group{ID: id, Kind: classic}
}

func (g *group) name() string {
	if parts := strings.Split(g.ID, "/"); len(parts) == 3 {
		return parts[1]
	}
	return g.ID
}

func (g *group) namedIn(list []string) bool {
	return len(list) > 0 && (slices.Contains(list, g.ID) || slices.Contains(list, g.name()))
}

func (g *group) report(members []lbderegister.Member) lbderegister.Group {
	settle := time.Minute
	if g.Kind == network {
		settle = 2 * time.Minute
	}
	return lbderegister.Group{
		GroupRef: lbderegister.GroupRef{Provider: providerName, ID: g.ID, Name: g.name()},
		Members:  members,
		Settle:   settle,
		Zonal:    g.zonal(),
		Warnings: g.warnings(),
	}
}

func (p *Provider) configured(g *group) bool {
	if g.Kind == classic {
		return g.namedIn(p.settings.ClassicLoadBalancers)
	}
	return g.namedIn(p.settings.TargetGroups)
}

// named is true when a setting, a binding or the Auto Scaling group points at the group.
func (p *Provider) named(g *group) bool {
	return g.attached || len(g.Services) > 0 || p.configured(g)
}

func (p *Provider) taggedOurs(g *group) bool {
	return p.settings.ClusterName != "" && slices.Contains(g.Owners, p.settings.ClusterName)
}

// foreign is true for a group that belongs to another cluster.
func (p *Provider) foreign(g *group) bool {
	return p.settings.ClusterName != "" && len(g.Owners) > 0 && !p.taggedOurs(g) && !p.named(g)
}

// ours is true for a group that serves this cluster, though perhaps not from this node.
func (p *Provider) ours(g *group) bool {
	return !p.foreign(g) && (g.Nodes.count() > 0 || p.named(g) || p.taggedOurs(g))
}
