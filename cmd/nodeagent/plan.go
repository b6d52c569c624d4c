package main

import (
	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
)

func newPlanCommand() *cobra.Command {
	var t target
	return t.command(&cobra.Command{
		Use:   "plan NODE",
		Short: "Say what a drain would do, and change nothing",
		Long: `List the node's balancers, its entrances and their traffic, what would happen to
each pod and in what order, the risks, and how long a drain should take.`,
		Example: examples("plan worker-1", "plan worker-1 --json | jq .risks"),
	}, func(command *cobra.Command, node string) error {
		agent, err := t.agent(command.Context(), node)
		if err != nil {
			return err
		}
		return t.plan(command, agent, nil)
	})
}

// plan prints the plan for a request, or with nil for a drain with no flags.
func (t *target) plan(command *cobra.Command, agent control.Agent, request *api.Request) error {
	answer, err := agent.Ask(command.Context(), control.Question{Kind: control.AskPlan, Request: request})
	switch {
	case err != nil:
		return err
	case t.json:
		return cli.JSON(command.OutOrStdout(), answer.Plan, true)
	}
	cli.Plan(command.OutOrStdout(), *answer.Plan)
	return nil
}
