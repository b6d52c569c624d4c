package kubeproxy

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Cluster knows the addresses of the nodes and their pod ranges. It lists the Nodes only when told to.
type Cluster struct {
	start    func()
	listed   chan struct{}
	networks atomic.Pointer[conntrack.Networks]
}

// NewCluster makes no call yet.
func NewCluster(ctx context.Context, client *kube.Client) *Cluster {
	c := &Cluster{listed: make(chan struct{})}
	c.networks.Store(new(conntrack.Networks))
	c.start = sync.OnceFunc(func() { go c.list(ctx, client) })
	return c
}

// Learn starts the listing, and returns a channel that is closed when it has succeeded.
func (c *Cluster) Learn() <-chan struct{} {
	c.start()
	return c.listed
}

// Networks is empty until then.
func (c *Cluster) Networks() *conntrack.Networks { return c.networks.Load() }

func (c *Cluster) list(ctx context.Context, client *kube.Client) {
	for {
		networks := new(conntrack.Networks)
		err := client.Nodes.Each(ctx, kube.Query{Cached: true}, func(node *corev1.Node) bool {
			for _, addr := range kube.NodeAddrs(node) {
				networks.Add(netip.PrefixFrom(addr, addr.BitLen()))
			}
			for _, text := range node.Spec.PodCIDRs {
				if prefix, err := netip.ParsePrefix(text); err == nil {
					networks.Add(prefix)
				}
			}
			return true
		})
		if err == nil {
			c.networks.Store(networks)
			close(c.listed)
			return
		}
		if !step.Pause(ctx, nil, 5*time.Second) {
			return
		}
	}
}
