package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
)

func newReportCommand() *cobra.Command {
	var t target
	return t.command(&cobra.Command{
		Use:   "report NODE",
		Short: "Show the last drain: its trigger, its steps, and anything that was cut",
		Long: `Show the last drain that ended. It needs no running agent: from a workstation it
works while the node is off, and on the node it reads the journal.`,
		Example: examples("report worker-1", "report worker-1 --json | jq .outcome"),
	}, func(command *cobra.Command, node string) error {
		agent, err := t.agent(command.Context(), node)
		if host, _ := os.Hostname(); errors.Is(err, control.ErrNoAgent) && (node == "" || strings.EqualFold(node, host)) {
			agent, err = &t.local, nil
		}
		if err != nil {
			return err
		}
		last, err := agent.Last(command.Context())
		switch {
		case err != nil:
			return err
		case last == nil:
			return fmt.Errorf("no drain of %s is on record", agent.Node())
		case t.json:
			return cli.JSON(command.OutOrStdout(), last, true)
		}
		cli.Report(command.OutOrStdout(), agent.Node(), *last)
		return nil
	})
}
