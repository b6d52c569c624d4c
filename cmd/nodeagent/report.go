package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/fleet"
)

func newReportCommand() *cobra.Command {
	var t target
	var all bool
	command := t.command(&cobra.Command{
		Use:   "report [NODE]",
		Short: "Show a node's last drains, or sum up the cluster's",
		Long: `Show the last drain that ended, and a line for each of the last ten. It needs no
running agent: from a workstation it works while the node is off, and on the node
it reads the journal.

Without NODE it shows this node, or from a workstation the cluster: outcomes,
times, and the workloads that had problems or held nodes longest.`,
		Example: examples("report", "report worker-1", "report worker-1 --json | jq .outcome"),
	}, func(command *cobra.Command, node string) error {
		if all && node != "" {
			return errors.New("give a node or --all, not both")
		}
		if all || node == "" && !t.mayBeLocal() {
			return t.reportCluster(command)
		}
		return t.reportNode(command, node)
	})
	command.Flags().BoolVarP(&all, "all", "A", false, "sum up the cluster, even on a node")
	return command
}

func (t *target) reportNode(command *cobra.Command, node string) error {
	agent, err := t.agent(command.Context(), node)
	if errors.Is(err, control.ErrNoAgent) && isThisHost(node) {
		agent, err = &t.local, nil
	}
	if err != nil {
		return err
	}
	last, history, err := agent.Report(command.Context())
	switch {
	case err != nil:
		return err
	case last == nil:
		return fmt.Errorf("no drain of %s is on record", agent.Node())
	case t.json:
		return cli.JSON(command.OutOrStdout(), api.Report{Drain: *last, History: history}, true)
	}
	if cli.Report(command.OutOrStdout(), agent.Node(), *last); len(history) > 1 {
		cli.History(command.OutOrStdout(), history)
	}
	return nil
}

func (t *target) reportCluster(command *cobra.Command) error {
	cluster, err := t.cluster()
	if err != nil {
		return err
	}
	histories, err := cluster.Histories(command.Context())
	switch {
	case err != nil:
		return err
	case t.json:
		return cli.JSON(command.OutOrStdout(), fleet.Summarize(histories), true)
	}
	cli.Summary(command.OutOrStdout(), fleet.Summarize(histories))
	return nil
}
