package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// releasePatience is short because a machine that is released goes off.
const releasePatience = 5 * time.Second

func newReleaseCommand() *cobra.Command {
	var t target
	return t.command(&cobra.Command{
		Use:   "release NODE",
		Short: "Stop waiting now, and let a shutdown go on",
		Long: `End the running drain within two seconds. A shutdown that it holds then goes on,
and connections that are still in use are cut. A drain that was only requested
ends as failed, and the node stays out until undo.

For a node that went down and is not back in full, it frees that node's turn.

On a node that has no nodeagent binary: sudo touch /run/nodeagent/release`,
		Example: examples("release worker-1"),
	}, func(command *cobra.Command, node string) error {
		ctx := command.Context()
		agent, err := t.agent(ctx, node)
		if err != nil {
			return err
		}
		status, err := askStatus(ctx, agent)
		if status.Recovering != "" {
			if _, err := agent.Ask(ctx, control.Question{Kind: control.AskRelease}); err != nil {
				return unsure(command, agent, err)
			}
			tell(command, fmt.Sprintf("Released: %s counts as back, and no longer waits for %s.", agent.Node(), status.Recovering))
			return t.printResult(command, status)
		}
		if remote, ok := agent.(control.Remote); ok && status.Drain == nil {
			if had, err := remote.FreeTurn(ctx); err != nil && had {
				return fmt.Errorf("free its turn: %w", err)
			} else if had {
				tell(command, fmt.Sprintf("Released: other nodes no longer wait for %s to be back.", agent.Node()))
				status, _ = remote.FromConditions(ctx) // the turn is free all the same
				return t.printResult(command, status)
			}
		}
		if err != nil {
			return err
		}
		var answer control.Answer
		if status.Drain != nil {
			if answer, err = agent.Ask(ctx, control.Question{Kind: control.AskRelease, Started: status.Drain.Started}); err != nil {
				return unsure(command, agent, err)
			}
		}
		if !answer.Released {
			tell(command, fmt.Sprintf("No drain is running on %s, so there is nothing to release.", agent.Node()))
			return t.printResult(command, status)
		}
		tell(command, fmt.Sprintf("Released: the drain of %s ends within two seconds.", agent.Node()))
		return t.awaitRelease(command, agent, status)
	})
}

// awaitRelease reads the stored report, which outlives the machine. Not seeing one is no failure.
func (t *target) awaitRelease(command *cobra.Command, agent control.Agent, status api.Status) error {
	ctx := command.Context()
	for end := time.Now().Add(releasePatience); time.Now().Before(end) && step.Pause(ctx, nil, 200*time.Millisecond); {
		if last, _, _ := agent.Report(ctx); last != nil && last.Ended.After(status.Time) {
			status.EndWith(last)
			if !t.json {
				cli.Report(command.OutOrStdout(), agent.Node(), *last)
			}
			break
		}
	}
	if ctx.Err() != nil {
		return exit{exitInterrupted, "interrupted; the drain is cut short all the same"}
	}
	return t.printResult(command, status)
}
