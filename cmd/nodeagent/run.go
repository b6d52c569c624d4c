package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nodeagent/nodeagent/internal/agent"
	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
)

const defaultConfigFile = "/etc/nodeagent/config.yaml"

func newRunCommand() *cobra.Command {
	var flags agentFlags
	var logindDirs []string
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the agent on this node",
		Long: "Holds a shutdown lock, watches for notices, and drains the node when one comes.\n" +
			"It needs root, the host's network and the host's system bus, as deploy/daemonset.yaml gives it.\n" +
			"While another agent runs on the node, it stands by.",
		Example: "  nodeagent run --node \"$(hostname)\" --kubeconfig /etc/nodeagent/kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			keepMemorySmall()
			options, err := flags.options(cmd)
			if err != nil {
				return err
			}
			options.LogindDirs, options.OwnsNetwork = logindDirs, true
			options.Log.Info("starting", "version", version, "node", options.Node)
			return agent.Run(cmd.Context(), options)
		},
	}
	flags.add(command)
	addInServiceFlag(command, &flags.given.InServicePort)
	command.Flags().StringSliceVar(&logindDirs, "logind-dirs", []string{"/etc/systemd/logind.conf.d", "/usr/lib/systemd/logind.conf.d"},
		"where others may have set logind's delay cap")
	return command
}

const defaultStateDir = "/var/lib/nodeagent"

func addInServiceFlag(command *cobra.Command, port *uint16) {
	command.Flags().Uint16Var(port, "in-service-port", healthcheck.DefaultPort, "where load balancers can check /in-service, or 0; the same for the agent and the keeper")
}

// agentFlags are those of the commands that act as the node's agent.
type agentFlags struct {
	given                  agent.Options
	configFile, kubeconfig string
}

func (f *agentFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.configFile, "config", defaultConfigFile, "the settings; the default file may be absent")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "how to reach the API server (default: $KUBECONFIG, or the pod's service account)")
	flags.StringVar(&f.given.Node, "node", os.Getenv("NODE_NAME"), "the name of this Node (default: $NODE_NAME)")
	flags.StringVar(&f.given.Namespace, "namespace", cmp.Or(os.Getenv("POD_NAMESPACE"), "kube-system"), "where agents keep what they share")
	flags.StringVar(&f.given.StateDir, "state-dir", defaultStateDir, "where the journal is kept")
	flags.StringVar(&f.given.RunDir, "run-dir", inhibit.DefaultRunDir, "a directory that a reboot empties, shared with the keeper")
	flags.StringVar(&f.given.KubeletConfigDir, "kubelet-config-dir", os.Getenv("KUBELET_CONFIG_DIR"),
		"kubelet's --config-dir, for the setting kubelet.turnOffGracefulShutdown (default: $KUBELET_CONFIG_DIR)")
	flags.StringVar(&f.given.ProbeFile, "probe-file", "", "a file of the pod's own, for its startup probe")
}

func (f *agentFlags) options(cmd *cobra.Command) (options agent.Options, err error) {
	options = f.given
	options.Config, options.Source = startup.LoadSettings(f.configFile, !cmd.Flags().Changed("config"), options.StateDir)
	if len(validation.IsDNS1123Subdomain(options.Node)) > 0 {
		return options, fmt.Errorf("%.80q is not the name of a Node: set --node or NODE_NAME", options.Node)
	}
	options.Version, options.Log = version, newLogger(cmd.ErrOrStderr(), options.Config.Log)
	klog.SetSlogLogger(options.Log)
	if problem := options.Source.Problem; problem != nil {
		options.Log.Error("the settings cannot be used", "cause", problem, "lastGoodSettings", !options.Source.UndoOnly)
	}
	options.Client, err = connect(f.kubeconfig)
	return options, err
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
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Value.Kind() == slog.KindDuration { // JSON would have nanoseconds
			return slog.String(attr.Key, attr.Value.String())
		}
		return attr
	}}
	if strings.EqualFold(settings.Format, "json") {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
