package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
)

func newUndoCommand() *cobra.Command {
	var t target
	return t.command(&cobra.Command{
		Use:   "undo NODE",
		Short: "Withdraw a drain request, and put the node back",
		Long: `Withdraw the drain request, and wait until the agent has taken back its cordon
and its label and has registered the node again. Pods that have moved stay moved.

The exit code is 2 if another trigger, such as a shutdown, still holds it out.`,
		Example: examples("undo worker-1"),
	}, func(command *cobra.Command, node string) error {
		agent, err := t.agent(command.Context(), node)
		if err != nil {
			return err
		}
		if err := agent.SetRequest(command.Context(), nil); err != nil {
			return unsure(command, agent, err)
		}
		status, err := t.follow(command, agent, wait{
			begun:  func(s api.Status) bool { return !isRequested(s) },
			ended:  func(s api.Status) bool { return s.State == api.InService || len(s.HeldBy) > 0 },
			goesOn: fmt.Sprintf("no drain is requested now, and an agent on %s puts back what it changed", agent.Node()),
		})
		if err == nil && len(status.HeldBy) > 0 {
			return badResult(fmt.Sprintf("%s stays out, as %s, which undo cannot withdraw", agent.Node(), reasonsOf(status.HeldBy)))
		}
		return err
	})
}
