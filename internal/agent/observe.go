package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/forecast"
	"github.com/nodeagent/nodeagent/internal/notice"
)

// observe returns the inbox of an agent that only reports. It does not block, and works until ctx ends.
func (a *agent) observe(ctx context.Context) notice.Inbox {
	return forecast.Observe(ctx, forecast.Onlooker{
		Plan: a.planFor, CountNodes: a.Client.Nodes.Count, Event: a.events.OnNode, Log: a.Log,
	})
}
