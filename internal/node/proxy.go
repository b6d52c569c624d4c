package node

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// proxyPatience is how long a node with no kube-proxy stays out of service after a boot.
const proxyPatience = 30 * time.Second

// AwaitProxy returns once kube-proxy has written its rules. The agent may well start before it, and a unit always does.
func (s *Self) AwaitProxy(ctx context.Context, metricsAddress string, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	for said := false; ctx.Err() == nil; said = true {
		var addr netip.Addr
		if node, err := s.Get(); err == nil && len(kube.NodeAddrs(node)) > 0 {
			addr = kube.NodeAddrs(node)[0]
		}
		if kubeproxy.HasSynced(ctx, metricsAddress, addr) {
			return
		}
		if !said {
			log.Info("waiting for kube-proxy's rules before the node goes back in service", "atMost", proxyPatience)
		}
		step.Pause(ctx, nil, 250*time.Millisecond)
	}
}
