package elb

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// askAgainAfter spaces the lists for an instance that is not a node, or not yet.
const askAgainAfter = 30 * time.Second

// zones knows where instances are, which ELB does not tell.
type zones struct {
	self    awsclient.Instance
	cluster Cluster
	listing *semaphore.Weighted

	mu    sync.Mutex
	of    map[string]string
	asked map[string]time.Time
}

func newZones(self awsclient.Instance, cluster Cluster) *zones {
	return &zones{self: self, cluster: cluster, listing: semaphore.NewWeighted(1), of: map[string]string{self.ID: self.Zone}, asked: map[string]time.Time{}}
}

func (z *zones) learn(nodes []knownNode) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, node := range nodes {
		if node.Zone != "" {
			z.of[node.ID] = node.Zone
		}
	}
}

// fill sets the members' zones. It lists the nodes only if the zones are needed and one is unknown.
func (z *zones) fill(ctx context.Context, members []lbderegister.Member, needed bool) {
	if needed && z.lacks(members) {
		z.list(ctx, members)
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	for i, m := range members {
		if m.Zone == "" {
			members[i].Zone = z.of[m.ID]
		}
	}
}

// lacks is false once this zone is known to have another healthy instance, which is all that a drain
// asks. A large cluster always has new nodes, and each that left would otherwise list them all.
func (z *zones) lacks(members []lbderegister.Member) bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	hasPeer := slices.ContainsFunc(members, func(m lbderegister.Member) bool {
		return m.State == lbderegister.Healthy && m.ID != z.self.ID && z.self.Zone != "" && z.of[m.ID] == z.self.Zone
	})
	return !hasPeer && slices.ContainsFunc(members, func(m lbderegister.Member) bool {
		return m.Zone == "" && !m.Addr.IsValid() && m.State != lbderegister.Leaving &&
			z.of[m.ID] == "" && time.Since(z.asked[m.ID]) > askAgainAfter
	})
}

func (z *zones) list(ctx context.Context, members []lbderegister.Member) {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	if z.listing.Acquire(ctx, 1) != nil {
		return
	}
	defer z.listing.Release(1)
	if !z.lacks(members) {
		return
	}
	nodes, _ := z.cluster.Nodes(ctx) // An empty zone already says that it is unknown.
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, node := range nodes {
		if node.Zone != "" {
			z.of[node.InstanceID] = node.Zone
		}
	}
	for _, m := range members {
		if z.of[m.ID] == "" {
			z.asked[m.ID] = time.Now()
		}
	}
}
