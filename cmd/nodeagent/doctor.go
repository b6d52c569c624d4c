package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Each question costs a few writes of a Node, which reach every watcher of Nodes.
const (
	mostNodesToCheck = 50
	checksAtOnce     = 10
)

func newDoctorCommand() *cobra.Command {
	var t target
	return t.command(&cobra.Command{
		Use:   "doctor [NODE]",
		Short: "Check what a drain depends on, and say how to fix what is broken",
		Long: `Check the lock, the delay cap, kubelet's settings, the connection table, the
proxy mode, permissions and the balancers. The exit code is 2 if a check fails.

Without NODE it checks this node, or from a workstation every node.`,
		Example: examples("doctor worker-1", "doctor"),
	}, func(command *cobra.Command, node string) error {
		visits, err := t.visit(command.Context(), node)
		if err != nil {
			return err
		}
		var failed []string
		for i, visit := range visits {
			if visit.Failed() {
				failed = append(failed, visit.Node)
			}
			if t.json {
				err = errors.Join(err, cli.JSON(command.OutOrStdout(), visit, true))
				continue
			}
			if i > 0 {
				fmt.Fprintln(command.OutOrStdout())
			}
			cli.Doctor(command.OutOrStdout(), visit)
		}
		if len(failed) > 0 {
			return badResult("a check has failed on " + step.List(failed))
		}
		return err
	})
}

func (t *target) visit(ctx context.Context, node string) ([]api.Doctor, error) {
	if node == "" && !t.mayBeLocal() {
		return t.visitAll(ctx)
	}
	agent, err := t.agent(ctx, node)
	if err != nil {
		return nil, err
	}
	answer, err := agent.Ask(ctx, control.Question{Kind: control.AskDoctor})
	if err != nil {
		return nil, err
	}
	return []api.Doctor{*answer.Doctor}, nil
}

func (t *target) visitAll(ctx context.Context) ([]api.Doctor, error) {
	cluster, err := t.cluster()
	if err != nil {
		return nil, err
	}
	names, err := cluster.Names(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) > mostNodesToCheck {
		return nil, fmt.Errorf("the cluster has more than %d nodes: name one, such as one that `%s status` shows as not protected", mostNodesToCheck, programName())
	}
	visits := make([]api.Doctor, len(names))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(checksAtOnce)
	for i, name := range names {
		all.Go(func() error {
			answer, err := control.Remote{Cluster: cluster, Name: name}.Ask(ctx, control.Question{Kind: control.AskDoctor})
			switch {
			case err == nil:
				visits[i] = *answer.Doctor
			case errors.Is(err, control.ErrDenied) || ctx.Err() != nil:
				return err
			default:
				visits[i] = api.Doctor{Node: name, Checks: []api.Check{{
					Name: "agent", Result: api.CheckFailed, Message: err.Error(), Fix: "see that the agent runs on this node, and read its log",
				}}}
			}
			return nil
		})
	}
	return visits, all.Wait()
}
