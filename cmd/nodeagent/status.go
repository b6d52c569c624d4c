package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func newStatusCommand() *cobra.Command {
	var t target
	var watch, all, check bool
	command := t.command(&cobra.Command{
		Use:   "status [NODE]",
		Short: "Show which nodes are protected, or what one is waiting for",
		Long: `For a node, show a drain's steps, each balancer, the flows of each entrance, the
pods and what blocks them, and the time left.

Without NODE it shows this node, or from a workstation the cluster: which nodes
are protected, which are draining, and why any is not.`,
		Example: examples("status", "status worker-1 --watch"),
	}, func(command *cobra.Command, node string) error {
		if all && node != "" {
			return errors.New("give a node or --all, not both")
		}
		if watch && check {
			return errors.New("give --watch or --check, not both")
		}
		if all || node == "" && !t.mayBeLocal() {
			return t.showCluster(command, watch, check)
		}
		agent, err := t.agent(command.Context(), node)
		switch {
		case err != nil:
			return err
		case watch:
			return t.watchNode(command, agent)
		}
		return t.showNode(command, agent, check)
	})
	command.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing it, until Ctrl-C")
	command.Flags().BoolVar(&check, "check", false, "exit with 2 if a node is off, left out of service or unprotected")
	command.Flags().BoolVarP(&all, "all", "A", false, "show the cluster, even on a node")
	return command
}

func askStatus(ctx context.Context, agent control.Agent) (api.Status, error) {
	answer, err := agent.Ask(ctx, control.Question{Kind: control.AskStatus})
	if err != nil {
		return api.Status{}, err
	}
	return *answer.Status, nil
}

func (t *target) showNode(command *cobra.Command, agent control.Agent, check bool) error {
	status, err := askStatus(command.Context(), agent)
	if remote, ok := agent.(control.Remote); ok && errors.Is(err, control.ErrDenied) {
		status, err = remote.FromConditions(command.Context())
	}
	switch {
	case check && errors.Is(err, control.ErrNoAgent):
		return badResult(err.Error())
	case err != nil:
		return err
	case t.json:
		err = cli.JSON(command.OutOrStdout(), status, true)
	default:
		cli.NewScreen(command.OutOrStdout()).Status(status)
	}
	return cmp.Or(err, alarm(check, status))
}

func alarm(check bool, nodes ...api.Status) error {
	var names []string
	for _, node := range nodes {
		if check && node.IsAlarming() {
			names = append(names, node.Node)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return badResult("off, left out of service or unprotected: " + step.List(names))
}

func (t *target) watchNode(command *cobra.Command, agent control.Agent) error {
	screen := cli.NewScreen(command.OutOrStdout())
	var last api.Status
	var writeErr error
	err := agent.Watch(command.Context(), func(status api.Status) bool {
		if last.Time = status.Time; !t.json {
			screen.Follow(status)
		} else if !reflect.DeepEqual(status, last) {
			writeErr = cli.JSON(command.OutOrStdout(), status, false)
		}
		last = status
		return writeErr == nil
	})
	switch {
	case command.Context().Err() == nil:
		return errors.Join(err, writeErr)
	case last.State == api.Draining:
		return exit{exitInterrupted, fmt.Sprintf("stopped watching; the drain goes on, and %s cuts it short", hint("release", agent))}
	}
	return exit{exitInterrupted, "stopped watching"}
}

func (t *target) showCluster(command *cobra.Command, watch, check bool) error {
	cluster, err := t.cluster()
	if err != nil {
		return err
	}
	ctx, out := command.Context(), command.OutOrStdout()
	screen := cli.NewScreen(out)
	if !watch {
		nodes, err := cluster.Statuses(ctx)
		switch {
		case err != nil:
			return err
		case t.json:
			err = cli.JSON(out, nodes, true)
		default:
			screen.Cluster(nodes)
		}
		return cmp.Or(err, alarm(check, nodes...))
	}
	err = cluster.WatchStatuses(ctx, time.Second, func(nodes []api.Status) error {
		if t.json {
			return cli.JSON(out, nodes, false)
		}
		screen.FollowCluster(nodes)
		return nil
	})
	if ctx.Err() != nil {
		return exit{exitInterrupted, "stopped watching"}
	}
	return err
}
