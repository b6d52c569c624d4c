package main

import (
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/inhibit"
)

func newKeeperCommand() *cobra.Command {
	var runDir string
	cmd := &cobra.Command{
		Use:   "keeper",
		Short: "Hold a second shutdown lock, so that a crash of the agent does not power the node off",
		Long: "Hold a second shutdown lock, so that a crash of the agent does not power the node off.\n" +
			"The keeper lets go when the agent is done, or at the drain's deadline.\n" +
			"While it holds a shutdown back, it outlasts SIGTERM.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			// Once systemctl start has returned, the agent can be restarted with no gap.
			ready := sync.OnceFunc(func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) })
			return inhibit.Keep(ctx, inhibit.KeeperOptions{RunDir: runDir, Log: log, AfterLook: func(bool, error) { ready() }})
		},
	}
	cmd.Flags().StringVar(&runDir, "run-dir", inhibit.DefaultRunDir, "directory shared with the agent; it must not outlive a reboot")
	return cmd
}
