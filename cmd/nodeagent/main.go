// Command nodeagent lets a Kubernetes node leave without a failed request.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/cli"
)

// version is set by the build.
var version = "dev"

// kubectl finds a plug-in, and its completion, by these names of the binary.
const (
	pluginFile           = "kubectl-nodeagent"
	pluginCompletionFile = "kubectl_complete-nodeagent"
)

func isPlugin() bool {
	file := filepath.Base(os.Args[0])
	return file == pluginFile || file == pluginCompletionFile
}

// programName is what the user typed, for help and hints.
func programName() string {
	if isPlugin() {
		return "kubectl nodeagent"
	}
	return "nodeagent"
}

// The exit codes.
const (
	// exitError means that the command could not be carried out.
	exitError = 1
	// exitBadResult means that it was, and that what came of it is not what was wanted.
	exitBadResult   = 2
	exitInterrupted = 130
)

// exit is an error with a code of its own.
type exit struct {
	code int
	text string
}

func (e exit) Error() string { return e.text }

func badResult(text string) error { return exit{exitBadResult, text} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	root := newRootCommand()
	if filepath.Base(os.Args[0]) == pluginCompletionFile {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	code := exitCode(root.ExecuteContext(ctx), os.Stderr)
	stop()
	os.Exit(code)
}

// exitCode also prints the error.
func exitCode(err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "nodeagent:", cli.HarmlessLines(err.Error()))
	if own, ok := errors.AsType[exit](err); ok {
		return own.code
	}
	return exitError
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "nodeagent",
		Short: "Let a Kubernetes node leave without a failed request",
		Long: `Let a Kubernetes node leave without a failed request.

Exit codes: 0 done; 1 the command could not be carried out; 2 it was, with a
bad result, such as a drain that did not end cleanly; 130 interrupted.`,
		Example:       examples("status", "plan worker-1", "drain worker-1", "undo worker-1"),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: programName()},
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	const operating = "operating"
	root.AddGroup(&cobra.Group{ID: operating, Title: "See and control drains:"})
	for _, command := range []*cobra.Command{
		newStatusCommand(), newPlanCommand(), newDrainCommand(), newUndoCommand(), newWaitCommand(), newRollCommand(), newReleaseCommand(), newDoctorCommand(), newReportCommand(),
	} {
		command.GroupID = operating
		root.AddCommand(command)
	}
	root.AddCommand(newConfigCommand(), newVersionCommand())
	for _, command := range []*cobra.Command{newRunCommand(), newKeeperCommand(), newFlowsCommand(), newHoldCommand(), newGateCommand(), newProbeCommand(), newUninstallCommand()} {
		command.Hidden = command.Hidden || isPlugin() // these belong on a node
		root.AddCommand(command)
	}
	addBuiltInCommands(root)
	return root
}

// addBuiltInCommands adds cobra's help and completion, which by themselves exit with 0 after a mistyped word.
func addBuiltInCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, topic []string) error {
				found, rest, err := root.Find(topic)
				if err == nil && found.HasSubCommands() {
					return cobra.NoArgs(found, rest)
				}
				return err
			}
		case "completion":
			command.RunE = showHelp
		}
	}
}

// showHelp makes a command that only has subcommands check its arguments.
func showHelp(command *cobra.Command, _ []string) error { return command.Help() }

func examples(lines ...string) string {
	lead := "  " + programName() + " "
	return lead + strings.Join(lines, "\n"+lead)
}
