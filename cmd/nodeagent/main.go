// Command nodeagent lets a Kubernetes node leave without a failed request.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the build.
var version = "dev"

// extraCommands lets a file add its command to the root, from an init function.
var extraCommands []func() *cobra.Command

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nodeagent:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "nodeagent",
		Short:         "Let a Kubernetes node leave without a failed request",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newRunCommand(), newKeeperCommand(), newFlowsCommand(), newConfigCommand(), newVersionCommand())
	for _, newCommand := range extraCommands {
		root.AddCommand(newCommand())
	}
	return root
}
