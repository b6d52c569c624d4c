package main

import (
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/agent"
	"github.com/nodeagent/nodeagent/internal/inhibit"
)

// uninstallLimit is longer than a half-moved pod may take to settle.
const uninstallLimit = 5 * time.Minute

func newUninstallCommand() *cobra.Command {
	var flags agentFlags
	var hostRoot string
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Undo a drain, and remove what the agent has left on this node",
		Long: "Puts the node back in service, and removes the agent's drop-ins, directories, annotations and conditions.\n" +
			"Run it as root on the node, once the agent has stopped. For a DaemonSet, deploy/uninstall.yaml does that.\n" +
			"It is safe to run again.",
		Example: "  systemctl disable --now nodeagent nodeagent-keeper nodeagent-stop\n" +
			"  nodeagent uninstall --node \"$(hostname)\" --kubeconfig /etc/nodeagent/kubeconfig",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags.given.StateDir, flags.given.RunDir = filepath.Join(hostRoot, flags.given.StateDir), filepath.Join(hostRoot, flags.given.RunDir)
			options, err := flags.options(cmd)
			if err != nil {
				return err
			}
			options.DropInDir = filepath.Join(hostRoot, inhibit.DefaultDropInDir)
			ctx, cancel := context.WithTimeout(cmd.Context(), uninstallLimit)
			defer cancel()
			if err := agent.Uninstall(ctx, options); err != nil {
				return err
			}
			if options.ProbeFile != "" {
				<-cmd.Context().Done() // A DaemonSet's pod that exits is started again.
			}
			return nil
		},
	}
	flags.add(command)
	command.Flags().StringVar(&hostRoot, "host-root", "", "where a pod has the host's /run and /var/lib")
	return command
}
