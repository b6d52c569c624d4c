package elb

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const manyTargets = 5

// record is what the scanner knows. It only says where to look: no target is removed on its word.
type record struct {
	Format int `json:"format"`
	// Scanner is the instance that wrote the record.
	Scanner string `json:"scanner,omitempty"`
	// ScannedAt, like every time in the record, is in Unix seconds.
	ScannedAt int64 `json:"scannedAt,omitempty"`
	// Complete means that every group has been read at least once.
	Complete bool   `json:"complete,omitempty"`
	VPC      string `json:"vpc,omitempty"`
	Problem  string `json:"problem,omitempty"`
	// BoundAt is when the TargetGroupBindings were last listed, or zero if they never were.
	BoundAt int64 `json:"bindingsLast,omitempty"`
	// Unreachable names the groups that are bound in the cluster but live in another account.
	Unreachable []string `json:"unreachable,omitempty"`
	// Unlisted has the Services that are bound to groups which the account's list lacks, by ARN or name.
	Unlisted map[string][]string `json:"unlisted,omitempty"`
	Nodes    []knownNode         `json:"nodes,omitempty"`
	Groups   []*group            `json:"groups,omitempty"`

	byInstance map[string]int
	byAddr     map[netip.Addr]int
}

type knownNode struct {
	ID   string `json:"id"`
	Zone string `json:"zone,omitempty"`
	// Since is when the node appeared, or zero if it was there before the first scan.
	Since int64 `json:"since,omitempty"`
}

func (r *record) position(instance string) int {
	return slices.IndexFunc(r.Nodes, func(n knownNode) bool { return n.ID == instance })
}

// index prepares the record for note, and adds this node if the scanner has not seen it.
func (r *record) index(self Node) {
	if r.position(self.InstanceID) < 0 {
		r.Nodes = append(r.Nodes, knownNode{ID: self.InstanceID, Zone: self.Zone, Since: time.Now().Unix()})
	}
	r.byInstance = make(map[string]int, len(r.Nodes))
	for i, node := range r.Nodes {
		r.byInstance[node.ID] = i
	}
}

// setNodes replaces the list of nodes, and moves each group's bits to match.
func (r *record) setNodes(nodes []Node) {
	old := make(map[string]int, len(r.Nodes))
	for i, node := range r.Nodes {
		old[node.ID] = i
	}
	list, from := make([]knownNode, len(nodes)), make([]int, len(nodes))
	r.byAddr = map[netip.Addr]int{}
	for i, node := range nodes {
		list[i], from[i] = knownNode{ID: node.InstanceID, Zone: node.Zone}, -1
		if was, ok := old[node.InstanceID]; ok {
			list[i].Since, from[i] = r.Nodes[was].Since, was
		} else if r.ScannedAt != 0 {
			list[i].Since = time.Now().Unix()
		}
		for _, addr := range node.Addrs {
			r.byAddr[addr.Unmap()] = i
		}
	}
	r.Nodes = list
	for _, g := range r.Groups {
		var moved bitset
		for i, was := range from {
			if g.Nodes.has(was) {
				moved.add(i)
			}
		}
		// A group that has lost all its known nodes probably holds their successors: read it first.
		if moved == nil && g.Nodes.count() > 0 {
			g.ReadAt = 0
		}
		g.Nodes = moved
	}
}

// note records one reading. It writes only to the group, so groups may be noted concurrently.
func (r *record) note(g *group, members []lbderegister.Member) {
	g.ReadAt, g.Empty = time.Now().Unix(), len(members) == 0
	g.Nodes, g.Addrs, g.TooManyAddrs = nil, nil, false
	for _, m := range members {
		if i, ok := r.byInstance[m.ID]; ok {
			g.Nodes.add(i)
		} else if i, ok := r.byAddr[m.Addr]; ok {
			g.Nodes.add(i)
		} else if m.Addr.IsValid() {
			g.Addrs.add(m.Addr)
		} else {
			g.Addrs.addInstance(m.ID) // It may have joined since the nodes were listed.
		}
	}
	g.ManyHealthy = r.manyHealthy(g, members)
	if g.Addrs.len() > maxAddrs {
		g.Addrs, g.TooManyAddrs = nil, true
	}
}

// manyHealthy is true if wherever the group has a healthy target, it has ampleTargets of them.
func (r *record) manyHealthy(g *group, members []lbderegister.Member) bool {
	type place struct {
		zone string
		port uint16
	}
	healthy := map[place]int{}
	for _, m := range members {
		at := place{port: m.Port}
		if g.zonal() {
			at.zone = m.Zone
			if i, ok := r.byInstance[m.ID]; ok {
				at.zone = r.Nodes[i].Zone
			}
		}
		if m.State == lbderegister.Healthy && (at.zone != "" || !g.zonal()) {
			healthy[at]++
		}
	}
	return len(healthy) > 0 && slices.Min(slices.Collect(maps.Values(healthy))) >= manyTargets
}
