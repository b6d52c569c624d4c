package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
)

func newKeeperCommand() *cobra.Command {
	var runDir, stateDir string
	var inServicePort uint16
	cmd := &cobra.Command{
		Use:   "keeper",
		Short: "Hold a second shutdown lock, so that a crash of the agent does not power the node off",
		Long: "Hold a second shutdown lock, so that a crash of the agent does not power the node off.\n" +
			"The keeper lets go when the agent is done, or at the drain's deadline.\n" +
			"While it holds a shutdown back, it outlasts SIGTERM.\n" +
			"It also answers /in-service, so that a crash of the agent fails no health check.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			options := inhibit.KeeperOptions{RunDir: runDir, Log: log}
			if inServicePort != 0 {
				relay := healthcheck.NewRelay(healthcheck.Marker{runDir, stateDir}, runDir)
				// systemd starts a successor only once this keeper has gone.
				if os.Getenv("NOTIFY_SOCKET") == "" {
					options.Lingers = relay.AwaitsSuccessor
				}
				// It outlasts SIGTERM with the lock.
				serving, end := context.WithCancel(context.WithoutCancel(ctx))
				wait, err := healthcheck.Serve(serving, relay, inServicePort, true)
				if err != nil {
					log.Error("going on without /in-service", "cause", err)
				} else {
					relay.Join()
				}
				defer wait()
				defer end()
			}
			// Once systemctl start has returned, the agent can be restarted with no gap.
			ready := sync.OnceFunc(func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) })
			options.AfterLook = func(bool, error) { ready() }
			return inhibit.Keep(ctx, options)
		},
	}
	cmd.Flags().StringVar(&runDir, "run-dir", inhibit.DefaultRunDir, "directory shared with the agent; it must not outlive a reboot")
	cmd.Flags().StringVar(&stateDir, "state-dir", defaultStateDir, "the agent's state directory, which the keeper only reads")
	addInServiceFlag(cmd, &inServicePort)
	return cmd
}
