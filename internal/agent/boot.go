package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// proxyPatience is how long a node with no kube-proxy stays out of service after a boot.
const proxyPatience = 30 * time.Second

// urgentInbox passes notices on, and first tells the drainer to get ready.
type urgentInbox struct {
	control.Drains
	hurry func()
}

func (i urgentInbox) Notify(n trigger.Notice) {
	i.hurry()
	i.Drains.Notify(n)
}

func (i urgentInbox) Renew(ctx context.Context, n trigger.Notice) {
	i.hurry()
	i.Drains.Renew(ctx, n)
}

// runDrainer starts the drainer when the node is fit for it, or once calm ends.
func (a *agent) runDrainer(ctx, calm context.Context) {
	// The lock is being taken meanwhile. The Node has the timeout, so it is worth a moment.
	wait, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := a.self.Await(wait); err != nil {
		a.Log.Warn("the Node cannot be read yet", "node", a.Node, "cause", err)
	}
	if earlier := a.journal.Record().Drain; earlier != nil && earlier.Boot != a.boot {
		a.awaitProxy(calm)
	}
	a.drainer.Run(ctx)
}

// awaitProxy keeps a node that has booted out of its balancers until it can forward. The agent may
// well start before kube-proxy, and a unit always does.
func (a *agent) awaitProxy(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	for said := false; ; said = true {
		var addr netip.Addr
		if self, err := a.self.Get(); err == nil && len(kube.NodeAddrs(self)) > 0 {
			addr = kube.NodeAddrs(self)[0]
		}
		if kubeproxy.HasSynced(ctx, a.Config.Traffic.KubeProxy, addr) {
			return
		}
		if !said {
			a.Log.Info("waiting for kube-proxy's rules before the node goes back in service", "atMost", proxyPatience)
		}
		if !step.Pause(ctx, nil, 250*time.Millisecond) {
			return
		}
	}
}
