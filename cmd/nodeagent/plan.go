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
		answer, err := agent.Ask(command.Context(), control.Question{Kind: control.AskPlan})
		if err != nil {
			return err
		}
		return t.printPlan(command, *answer.Plan)
	})
}

func (t *target) printPlan(command *cobra.Command, plan api.Plan) error {
	if t.json {
		return cli.JSON(command.OutOrStdout(), plan, true)
	}
	cli.Plan(command.OutOrStdout(), plan)
	return nil
}
