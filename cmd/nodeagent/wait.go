package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// staysBack outlasts the moment between a reboot command's return and the agent's hearing of it.
const staysBack = 2 * time.Second

func newWaitCommand() *cobra.Command {
	var t target
	var goal string
	var timeout time.Duration
	command := t.command(&cobra.Command{
		Use:   "wait NODE",
		Short: "Wait until a node is back, or drained",
		Long: `Wait until the node is back: its agent answers, the last drain has been undone,
its pods are Ready, and its load balancers send to it again. A node that is off
is never back, whatever its condition Ready says.

The exit code is 2 at the timeout, or for a drain that does not end cleanly.`,
		Example: examples("wait worker-1", "wait worker-1 --for drained --timeout 10m"),
	}, func(command *cobra.Command, node string) error {
		if goal != "back" && goal != "drained" {
			return fmt.Errorf("--for must be back or drained, not %.40q", goal)
		}
		ctx, cancel, err := within(command.Context(), timeout)
		defer cancel()
		if err != nil {
			return err
		}
		agent, err := t.agentToCome(ctx, node)
		if err != nil {
			return err
		}
		if goal == "drained" {
			return t.awaitDrained(ctx, command, agent)
		}
		return t.awaitBack(ctx, command, agent)
	})
	command.Flags().StringVar(&goal, "for", "back", "the `state` to wait for: back or drained")
	command.Flags().DurationVar(&timeout, "timeout", 15*time.Minute, "give up after this long; 0 is never")
	_ = command.RegisterFlagCompletionFunc("for", cobra.FixedCompletions([]string{"back", "drained"}, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc, error) {
	switch {
	case timeout < 0:
		return ctx, func() {}, errors.New("the timeout must not be negative")
	case timeout == 0:
		return ctx, func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, cancel, nil
}

// agentToCome also returns this machine's while that is still starting.
func (t *target) agentToCome(ctx context.Context, node string) (control.Agent, error) {
	for {
		agent, err := t.agent(ctx, node)
		if !errors.Is(err, control.ErrNoAgent) || !isThisHost(node) {
			return agent, err
		}
		if step.Pause(ctx, nil, time.Second); errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, badResult(err.Error())
		} else if ctx.Err() != nil {
			return nil, err
		}
	}
}

func (t *target) awaitBack(ctx context.Context, command *cobra.Command, agent control.Agent) error {
	screen := cli.NewScreen(command.ErrOrStderr())
	var status api.Status
	var backSince time.Time
	waiting, err := control.Await(ctx, agent, func(now api.Status) string {
		waiting := now.NotBack()
		if status = now; waiting != "" {
			backSince = time.Time{}
			screen.Waiting(waiting)
			return waiting
		}
		if backSince = cmp.Or(backSince, time.Now()); time.Since(backSince) < staysBack {
			return "it to stay in service"
		}
		return ""
	}, func(waiting string) {
		backSince = time.Time{}
		screen.Waiting(waiting)
	})
	if err != nil {
		return gaveUp(command, agent, waiting, err)
	}
	tell(command, agent.Node()+" is back.")
	return t.printResult(command, status)
}

// awaitDrained needs no agent for a drain that has ended, as the machine may be off by then.
func (t *target) awaitDrained(ctx context.Context, command *cobra.Command, agent control.Agent) error {
	screen := cli.NewScreen(command.ErrOrStderr())
	for waiting := "its agent"; ; {
		status, err := control.Peek(ctx, agent)
		switch {
		case err == nil && status.State == api.Out && status.Outcome != "":
			if err := t.printResult(command, status); err != nil || status.Outcome == api.Drained {
				return err
			}
			return badResult(fmt.Sprintf("the drain of %s ended as %s: %s says why", agent.Node(), status.Outcome, hint("report", agent)))
		case err == nil && status.State == api.Draining:
			waiting = "its drain to end"
		case err == nil:
			waiting = "a drain to begin"
		case control.IsFinal(err):
			return err
		}
		if screen.Waiting(waiting); !step.Pause(ctx, nil, time.Second) {
			return gaveUp(command, agent, waiting, ctx.Err())
		}
	}
}

func gaveUp(command *cobra.Command, agent control.Agent, waiting string, err error) error {
	if errors.Is(err, context.DeadlineExceeded) && command.Context().Err() == nil {
		return badResult(fmt.Sprintf("timed out on %s, waiting for %s", agent.Node(), waiting))
	}
	return err
}
