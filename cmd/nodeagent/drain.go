package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func newDrainCommand() *cobra.Command {
	var t target
	var flags drainFlags
	command := t.command(&cobra.Command{
		Use:   "drain NODE",
		Short: "Drain a node with no shutdown, and show the progress",
		Long: `Take the node out of its balancers, move its pods, and wait until its traffic has
gone. The agent does the work, so it goes on after Ctrl-C. The node stays out,
also through a reboot, until undo. Disruption budgets always hold.

The exit code is 2 if the drain does not end cleanly. Run it again to retry.`,
		Example: examples("drain worker-1", "drain worker-1 --timeout 20m --delete-emptydir-data", "drain worker-1 --dry-run"),
	}, func(command *cobra.Command, node string) error {
		request, err := flags.request(command)
		if err != nil {
			return err
		}
		agent, err := t.agent(command.Context(), node)
		if err != nil {
			return err
		}
		// A request must not be left where no agent runs, to take effect some other day.
		status, err := askStatus(command.Context(), agent)
		if err != nil {
			return err
		}
		if reason := status.Protection.Reason; !flags.isDryRun() && (reason == api.ReasonObserveOnly || reason == api.ReasonControlPlane || reason == api.ReasonBadSettings) {
			return fmt.Errorf("%s is not drained, as %s", agent.Node(), status.Protection.Message)
		}
		switch err := flags.checkConsent(command, agent, request); {
		case err != nil:
			return err
		case flags.isDryRun():
			return t.plan(command, agent, &request)
		}
		return t.drain(command, agent, request, status)
	})
	flags.addTo(command)
	return command
}

// checkConsent refuses, as kubectl does, a drain that would lose something that no flag has given up.
func (f *drainFlags) checkConsent(command *cobra.Command, agent control.Agent, request api.Request) error {
	if f.force && f.deleteEmptyDir {
		return nil
	}
	answer, err := agent.Ask(command.Context(), control.Question{Kind: control.AskConcerns, Request: &request})
	if err != nil {
		return err
	}
	var objections []string
	if names := answer.Concerns.NoController; len(names) > 0 && !f.force {
		objections = append(objections, fmt.Sprintf("--force, for pods that no controller would bring back (%s)", step.List(names)))
	}
	if names := answer.Concerns.EmptyDir; len(names) > 0 && !f.deleteEmptyDir {
		objections = append(objections, fmt.Sprintf("--delete-emptydir-data, for pods whose emptyDir would be lost (%s)", step.List(names)))
	}
	if len(objections) > 0 {
		return fmt.Errorf("nothing was changed: draining %s needs %s", agent.Node(), strings.Join(objections, ", and "))
	}
	return nil
}

func (t *target) drain(command *cobra.Command, agent control.Agent, request api.Request, before api.Status) error {
	// The same command again, as after Ctrl-C, only follows the drain that is running.
	if running, _ := api.ParseRequest(before.Request); before.State == api.Draining && before.Request != "" && running != nil {
		request.ID = running.ID
	}
	if before.State != api.Draining || *request.Value() != before.Request {
		request.ID = control.NewID()
		if err := agent.SetRequest(command.Context(), &request); err != nil {
			return unsure(command, agent, err)
		}
	}
	ours := *request.Value()
	status, err := t.follow(command.Context(), command, agent, wait{
		// Somebody else's request may take the place of this one, and drains the node as well.
		begun: func(s api.Status) bool { return s.Request == ours || s.Request != before.Request },
		ended: func(s api.Status) bool {
			return s.State == api.Out || s.State != api.Draining && !isRequested(s)
		},
		goesOn: fmt.Sprintf("the drain goes on: %s shows it, and %s stops it", hint("status --watch", agent), hint("undo", agent)),
	})
	switch {
	case err != nil:
		return err
	case status.State != api.Out:
		return badResult(fmt.Sprintf("the drain of %s was undone by somebody else", agent.Node()))
	case status.Outcome == api.Skipped:
		return badResult(fmt.Sprintf("the settings exempt %s from drains: %s withdraws the request", agent.Node(), hint("undo", agent)))
	case status.Outcome != api.Drained:
		return badResult(fmt.Sprintf("the drain ended as %s, and the node stays out: run it again, or %s", status.Outcome, hint("undo", agent)))
	}
	tell(command, fmt.Sprintf("%s puts it back.", hint("undo", agent)))
	return nil
}
