package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// silencePatience outlasts a restart of the agent.
const silencePatience = time.Minute

// wait says how long a command follows the drain or the undo that it has asked for.
type wait struct {
	// begun is false for a status from before the agent took the command in, which is not shown.
	begun, ended func(api.Status) bool
	// goesOn says what still happens if the command stops following.
	goesOn string
}

// follow shows the node until the wait has ended, and returns the last status.
func (t *target) follow(ctx context.Context, command *cobra.Command, agent control.Agent, w wait) (api.Status, error) {
	screen := cli.NewScreen(command.OutOrStdout())
	var last api.Status
	var begun, ended bool
	heard := time.Now()
	err := agent.Watch(ctx, func(status api.Status) bool {
		last, begun = status, begun || w.begun(status)
		if begun && status.Stale == "" {
			heard = time.Now()
		}
		if begun && !t.json {
			screen.Follow(status)
		}
		ended = begun && w.ended(status)
		return !ended && time.Since(heard) < silencePatience
	})
	switch {
	case ended:
		return last, t.printResult(command, last)
	case command.Context().Err() != nil:
		return last, exit{exitInterrupted, "interrupted; " + w.goesOn}
	case err != nil:
		return last, fmt.Errorf("%w; %s", err, w.goesOn)
	}
	return last, fmt.Errorf("%s; %s", cmp.Or(last.Stale, "the agent has not acted on the command"), w.goesOn)
}

// printResult is all that a command that changes something prints with --json.
func (t *target) printResult(command *cobra.Command, status api.Status) error {
	if t.json {
		return cli.JSON(command.OutOrStdout(), status, true)
	}
	return nil
}

// tell writes a remark that is no part of the output.
func tell(command *cobra.Command, text string) {
	fmt.Fprintln(command.ErrOrStderr(), cli.Harmless(text))
}

func isRequested(status api.Status) bool {
	return status.Request != "" || slices.ContainsFunc(status.HeldBy, func(h api.Hold) bool { return h.Trigger == trigger.Request })
}

func reasonsOf(holds []api.Hold) string {
	var reasons []string
	for _, hold := range holds {
		reasons = append(reasons, fmt.Sprintf("%s (trigger %s)", hold.Reason, hold.Trigger))
	}
	return strings.Join(reasons, " and ")
}

// unsure words the failure of a call that changes something, as one that is interrupted may have landed.
func unsure(command *cobra.Command, agent control.Agent, err error) error {
	if command.Context().Err() != nil {
		return exit{exitInterrupted, fmt.Sprintf("interrupted while sending; %s shows whether it took effect", hint("status", agent))}
	}
	return err
}
