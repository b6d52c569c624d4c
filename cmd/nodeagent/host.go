package main

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/inhibit"
)

func newHoldCommand() *cobra.Command {
	var runDir, bootID string
	var unlessAnnounced bool
	command := &cobra.Command{
		Use:   "hold",
		Short: "Wait for the agent to drain the node, if the system is stopping",
		Long: "The ExecStop of nodeagent-stop.service and nodeagent-hold.service, for a shutdown that bypasses logind.\n" +
			"It does nothing unless the system is stopping.",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if stopping, err := systemIsStopping(cmd.Context()); !stopping || unlessAnnounced && inhibit.IsAnnounced(cmd.Context()) {
				return err
			}
			return inhibit.Hold(cmd.Context(), inhibit.HoldOptions{RunDir: runDir, BootID: bootID, Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))})
		},
	}
	command.Flags().StringVar(&runDir, "run-dir", inhibit.DefaultRunDir, "directory shared with the agent")
	command.Flags().BoolVar(&unlessAnnounced, "unless-announced", false, "do nothing in a shutdown that came through logind")
	command.Flags().StringVar(&bootID, "boot-id", "", "the boot ID as the agent reads it, if not as this process does")
	return command
}

// systemIsStopping asks systemctl, which needs no bus.
func systemIsStopping(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// It fails for every state but running.
	state, err := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	if len(state) == 0 && err != nil {
		return false, fmt.Errorf("cannot tell whether the system is stopping: %w", err)
	}
	return strings.TrimSpace(string(state)) == "stopping", nil
}

func newGateCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "gate",
		Short:  "Do nothing until SIGTERM, as the process of a pod that is there for its preStop hook",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}

func newProbeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "probe FILE",
		Short:  "Succeed once the agent with this --probe-file has started",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// Waiting here spares every new pod the Event of a failed probe.
			ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
			defer cancel()
			return startup.AwaitStarted(ctx, args[0])
		},
	}
}
