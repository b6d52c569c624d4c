package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// observe returns the inbox of an agent that only reports. It does not block, and works until ctx ends.
func (a *agent) observe(ctx context.Context) trigger.Inbox {
	return plan.Observe(ctx, plan.Onlooker{
		Plan: a.planFor, CountNodes: a.Client.Nodes.Count, Event: a.events.OnNode, Log: a.Log,
	})
}
