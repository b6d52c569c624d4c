package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
)

// startPatience is how long undo waits for an agent after a boot, unless it has a timeout.
const startPatience = 2 * time.Minute

func newUndoCommand() *cobra.Command {
	var t target
	var timeout time.Duration
	command := t.command(&cobra.Command{
		Use:   "undo NODE",
		Short: "Withdraw a drain request, and put the node back",
		Long: `Withdraw the drain request, and wait until the agent has taken back its cordon
and its label and has registered the node again. Pods that have moved stay moved.
It waits for an agent that is starting, as after a boot.

The exit code is 2 at the timeout, or if another trigger, such as a shutdown,
still holds the node out.`,
		Example: examples("undo worker-1", "undo worker-1 --timeout 10m"),
	}, func(command *cobra.Command, node string) error {
		ctx, cancel, err := within(command.Context(), timeout)
		defer cancel()
		if err != nil {
			return err
		}
		starting, started, _ := within(ctx, max(timeout, startPatience))
		defer started()
		agent, err := t.agentToCome(starting, node)
		if err != nil {
			return err
		}
		if err := agent.SetRequest(ctx, nil); err != nil {
			return unsure(command, agent, err)
		}
		goesOn := fmt.Sprintf("no drain is requested now, and an agent on %s puts back what it changed", agent.Node())
		if waiting, err := control.Await(starting, agent, func(api.Status) string { return "" }, cli.NewScreen(command.ErrOrStderr()).Waiting); err != nil {
			if command.Context().Err() != nil {
				return exit{exitInterrupted, "interrupted; " + goesOn}
			} else if timeout == 0 && starting.Err() != nil {
				return fmt.Errorf("gave up waiting for %s; %s", waiting, goesOn)
			}
			return gaveUp(command, agent, waiting+"; "+goesOn, err)
		}
		status, err := t.follow(ctx, command, agent, wait{
			begun:  func(s api.Status) bool { return !isRequested(s) },
			ended:  func(s api.Status) bool { return s.State == api.InService || len(s.HeldBy) > 0 },
			goesOn: goesOn,
		})
		if err == nil && len(status.HeldBy) > 0 {
			return badResult(fmt.Sprintf("%s stays out, as %s, which undo cannot withdraw", agent.Node(), reasonsOf(status.HeldBy)))
		}
		return gaveUp(command, agent, "the node to be put back; "+goesOn, err)
	})
	command.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long; 0 is never, once the agent has answered")
	return command
}
