package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/fleet"
)

func newRollCommand() *cobra.Command {
	var t target
	var roll fleet.Roll
	var yes, dryRun bool
	command := t.command(&cobra.Command{
		Use:   "roll [NODE...]",
		Short: "Drain and reboot nodes in turn",
		Long: `Drain each node, reboot it, and wait until it is back: the named nodes in their
order, or else all, a zone at a time. Control-plane nodes go last and alone, if
their agents' settings allow it.

It stops with the exit code 2 at the first node that does not drain cleanly or
come back. Run it again, also after Ctrl-C, to go on where it was.`,
		Example: examples("roll --dry-run", "roll worker-1 worker-2", "roll --selector pool=web --max-out 2 --if-required --yes"),
	}, nil)
	command.Args = cobra.ArbitraryArgs
	command.RunE = func(command *cobra.Command, names []string) error {
		if err := t.prepareRoll(&roll, names); err != nil {
			return err
		}
		plan, err := roll.Plan(command.Context())
		switch {
		case command.Context().Err() != nil:
			return exit{exitInterrupted, "interrupted; nothing was changed"}
		case err != nil:
			return err
		case t.json && dryRun:
			return cli.JSON(command.OutOrStdout(), plan, true)
		}
		if cli.RollPlan(t.forPeople(command), plan); dryRun {
			return nil
		}
		if !yes && plan.Count(fleet.Pending) > 0 {
			if err := confirm(command); err != nil {
				return err
			}
		}
		return t.roll(command, &roll)
	}
	flags := command.Flags()
	flags.StringVarP(&roll.Selection.Selector, "selector", "l", "", "only the nodes that match this label `selector`")
	flags.BoolVar(&roll.Selection.IfRequired, "if-required", false, "only the nodes that have /var/run/reboot-required")
	flags.StringSliceVar(&roll.Selection.Skip, "skip", nil, "leave these `nodes` alone, also in a roll that goes on")
	flags.IntVar(&roll.MaxOut, "max-out", 1, "how many nodes of a zone may be out at once")
	flags.DurationVar(&roll.ReturnTimeout, "return-timeout", 15*time.Minute, "how long a node may take to boot, and then to be back")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&dryRun, "dry-run", false, "print the plan and change nothing")
	flags.BoolVar(&roll.Restart, "restart", false, "also reboot the nodes that a roll which has stopped did")
	flags.StringVarP(&roll.Namespace, "namespace", "n", "kube-system", "the agents' `namespace`")
	return command
}

func (t *target) prepareRoll(roll *fleet.Roll, names []string) error {
	switch _, err := labels.Parse(roll.Selection.Selector); {
	case err != nil:
		return fmt.Errorf("the selector is not valid: %w", err)
	case roll.MaxOut < 1:
		return errors.New("--max-out must be at least 1")
	case roll.ReturnTimeout <= 0:
		return errors.New("--return-timeout must be above 0")
	}
	for _, name := range names {
		roll.Selection.Names = append(roll.Selection.Names, strings.TrimPrefix(name, "node/"))
	}
	for i, name := range roll.Selection.Skip {
		roll.Selection.Skip[i] = strings.TrimPrefix(name, "node/")
	}
	cluster, err := t.cluster()
	host, _ := os.Hostname()
	roll.Client, roll.Identity = cluster.Client, fmt.Sprintf("%s, process %d", host, os.Getpid())
	roll.Ask = func(ctx context.Context, node string, question control.Question) (control.Answer, error) {
		return control.Remote{Cluster: cluster, Name: node}.Ask(ctx, question)
	}
	return err
}

// forPeople keeps standard output for JSON, if that is asked for.
func (t *target) forPeople(command *cobra.Command) io.Writer {
	if t.json {
		return command.ErrOrStderr()
	}
	return command.OutOrStdout()
}

func confirm(command *cobra.Command) error {
	fmt.Fprint(command.ErrOrStderr(), "Reboot them? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // no answer is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-command.Context().Done():
		return exit{exitInterrupted, "interrupted; nothing was changed"}
	case word := <-answer:
		if word != "y" && word != "yes" {
			return errors.New("nothing was changed: answer y, or give --yes")
		}
		return nil
	}
}

func (t *target) roll(command *cobra.Command, roll *fleet.Roll) error {
	fmt.Fprintln(t.forPeople(command))
	roll.Changed = cli.NewScreen(t.forPeople(command)).FollowRoll
	result, err := roll.Run(command.Context())
	if t.json {
		err = cmp.Or(err, cli.JSON(command.OutOrStdout(), result, true))
	}
	if stop, ok := errors.AsType[fleet.Stop](err); ok {
		return badResult(stop.Error())
	} else if err != nil && command.Context().Err() != nil {
		return exit{exitInterrupted, "interrupted; a node that has begun goes on by itself, and the same command goes on with the rest"}
	}
	if err == nil {
		tell(command, fmt.Sprintf("Rebooted %d, and skipped %d.", result.Count(fleet.Done), result.Count(fleet.Skipped)))
	}
	return err
}
