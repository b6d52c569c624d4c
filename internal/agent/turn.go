package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/drain/turn"
	"github.com/nodeagent/nodeagent/internal/node"
)

// turns implements drain.Turns.
type turns struct {
	*turn.Taker
	agent *agent
}

func (a *agent) newTurns(ctx context.Context) turns {
	return turns{agent: a, Taker: turn.New(ctx, turn.Options{
		Leases:     a.Client.Leases,
		Namespace:  a.Namespace,
		Node:       a.Node,
		CountNodes: a.Client.Nodes.Count,
		Limit:      a.Config.Turns.Limit,
		ControlPlane: func() bool {
			self, err := a.self.Get()
			return err == nil && node.IsControlPlane(self)
		},
		Log: a.Log,
	})}
}

func (t turns) WhyNotWait() string {
	if t.agent.kubeletStopsPods() {
		return "kubelet is stopping the pods"
	}
	if self, err := t.agent.self.Get(); err == nil {
		if _, left := self.Annotations[node.ExcludedAnnotation]; left {
			return "the node has left its balancers already"
		}
	}
	return ""
}
