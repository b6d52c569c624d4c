package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nodeagent/nodeagent/internal/agent"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const defaultConfigFile = "/etc/nodeagent/config.yaml"

func newRunCommand() *cobra.Command {
	var options agent.Options
	var configFile, kubeconfig string
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the agent on this node",
		Long: "Holds a shutdown lock, watches for notices, and drains the node when one comes.\n" +
			"It needs root, the host's network and the host's system bus, as deploy/daemonset.yaml gives it.",
		Example: "  nodeagent run --node \"$(hostname)\" --kubeconfig /etc/nodeagent/kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Config, err = config.Load(configFile)
			if errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("config") {
				options.Config, err = config.Default(), nil
			}
			if err != nil {
				return err
			}
			if len(validation.IsDNS1123Subdomain(options.Node)) > 0 {
				return fmt.Errorf("%.80q is not the name of a Node: set --node or NODE_NAME", options.Node)
			}
			options.Log = newLogger(cmd.ErrOrStderr(), options.Config.Log)
			klog.SetSlogLogger(options.Log)
			if options.Client, err = connect(kubeconfig); err != nil {
				return err
			}
			options.Version = version
			options.Log.Info("starting", "version", version, "node", options.Node)
			return agent.Run(cmd.Context(), options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&configFile, "config", defaultConfigFile, "the settings; the default file may be absent")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "how to reach the API server (default: $KUBECONFIG, or the pod's service account)")
	flags.StringVar(&options.Node, "node", os.Getenv("NODE_NAME"), "the name of this Node (default: $NODE_NAME)")
	flags.StringVar(&options.Namespace, "namespace", cmp.Or(os.Getenv("POD_NAMESPACE"), "kube-system"), "where agents keep what they share")
	flags.StringVar(&options.StateDir, "state-dir", "/var/lib/nodeagent", "where the journal is kept")
	flags.StringVar(&options.RunDir, "run-dir", inhibit.DefaultRunDir, "a directory that a reboot empties, shared with the keeper")
	flags.StringSliceVar(&options.LogindDirs, "logind-dirs", []string{"/etc/systemd/logind.conf.d", "/usr/lib/systemd/logind.conf.d"},
		"where others may have set logind's delay cap")
	return command
}

func connect(kubeconfig string) (*kube.Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	restConfig, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no way to reach the API server: run in a pod, or set --kubeconfig")
	}
	if err != nil {
		return nil, err
	}
	return kube.New(restConfig)
}

func newLogger(out io.Writer, settings config.Log) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(settings.Level)) // the settings have been validated
	options := &slog.HandlerOptions{Level: level}
	if strings.EqualFold(settings.Format, "json") {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
