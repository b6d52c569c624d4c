package control

import (
	"context"
	"errors"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	ownnode "github.com/nodeagent/nodeagent/internal/node"
)

// IsFinal reports whether waiting cannot mend the error. An API server that is away may be on the node that reboots.
func IsFinal(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ownnode.ErrNoNode) }

// Await asks the agent for its status until judge has nothing to wait for. While none answers, it
// calls unheard. Both texts complete "waiting for ...", and it returns the last.
func Await(ctx context.Context, agent Agent, judge func(api.Status) string, unheard func(string)) (waiting string, err error) {
	for waiting = "its agent"; ; {
		answer, err := agent.Ask(ctx, Question{Kind: AskStatus})
		switch {
		case ctx.Err() != nil:
			return waiting, ctx.Err()
		case IsFinal(err):
			return waiting, err
		case err != nil:
			waiting = "its agent (" + err.Error() + ")"
			unheard(waiting)
		default:
			if waiting = judge(*answer.Status); waiting == "" {
				return "", nil
			}
		}
		step.Pause(ctx, nil, time.Second)
	}
}

// Peek returns a status that takes no write to get.
func Peek(ctx context.Context, agent Agent) (api.Status, error) {
	if remote, ok := agent.(Remote); ok {
		return remote.FromConditions(ctx)
	}
	answer, err := agent.Ask(ctx, Question{Kind: AskStatus})
	if err != nil {
		return api.Status{}, err
	}
	return *answer.Status, nil
}
