package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// target is the flags that the commands about a node share, and the choice of how to reach it.
type target struct {
	kubeconfig, context string
	local               control.Local
	json                bool
}

// command completes one that takes an optional NODE.
func (t *target) command(command *cobra.Command, run func(command *cobra.Command, node string) error) *cobra.Command {
	flags := command.Flags()
	flags.BoolVar(&t.json, "json", false, "print JSON")
	flags.StringVar(&t.kubeconfig, "kubeconfig", "", "the kubeconfig `file`, as for kubectl")
	flags.StringVar(&t.context, "context", "", "the `name` of the kubeconfig's context")
	flags.StringVar(&t.local.RunDir, "run-dir", inhibit.DefaultRunDir, "on a node, the agent's run `directory`")
	flags.StringVar(&t.local.StateDir, "state-dir", defaultStateDir, "on a node, the agent's state `directory`")
	_ = errors.Join(flags.MarkHidden("run-dir"), flags.MarkHidden("state-dir"), command.RegisterFlagCompletionFunc("context", t.completeContext))
	command.ValidArgsFunction = t.completeNode
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) > 1 {
			return fmt.Errorf("%s takes one node, not %d", command.Name(), len(args))
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		var node string
		if len(args) == 1 {
			// kubectl get -o name writes the prefix. An empty variable must not come to mean this machine.
			if node = strings.TrimPrefix(args[0], "node/"); len(validation.IsDNS1123Subdomain(node)) > 0 {
				return fmt.Errorf("%.80q is not the name of a node", args[0])
			}
		}
		err := run(command, node)
		if _, worded := errors.AsType[exit](err); err != nil && !worded && command.Context().Err() != nil {
			return exit{exitInterrupted, "interrupted; nothing was changed"}
		}
		return err
	}
	return command
}

// mayBeLocal is false where the user has pointed at a cluster, or no agent has ever run here.
func (t *target) mayBeLocal() bool {
	if isPlugin() || t.kubeconfig != "" || t.context != "" {
		return false
	}
	_, runErr := os.Stat(t.local.RunDir)
	_, stateErr := os.Stat(t.local.StateDir)
	return runErr == nil || stateErr == nil
}

// agent prefers this machine's socket, which works while the API server is down.
func (t *target) agent(ctx context.Context, node string) (control.Agent, error) {
	if !t.mayBeLocal() && node == "" {
		return nil, fmt.Errorf("name a node: `%s status` lists them", programName())
	}
	var localErr error
	if t.mayBeLocal() {
		localErr = t.local.Find(ctx)
		if node == "" || localErr == nil && t.local.Node() == node {
			return &t.local, localErr
		}
	}
	cluster, err := t.cluster()
	switch {
	case errors.Is(err, errNoKubeconfig) && localErr != nil:
		return nil, localErr
	case errors.Is(err, errNoKubeconfig) && t.mayBeLocal():
		return nil, fmt.Errorf("this node is %s, and reaching %s needs a kubeconfig", t.local.Node(), node)
	}
	return control.Remote{Cluster: cluster, Name: node}, err
}

// isThisHost guesses, for when no agent is there to say which node it is.
func isThisHost(node string) bool {
	host, _ := os.Hostname()
	return node == "" || strings.EqualFold(node, host)
}

var errNoKubeconfig = errors.New("there is no kubeconfig: set --kubeconfig or KUBECONFIG, or run this as root on the node")

func (t *target) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = t.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: t.context})
}

func (t *target) cluster() (control.Cluster, error) {
	config, err := t.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return control.Cluster{}, errNoKubeconfig
	}
	if err != nil {
		return control.Cluster{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	client, err := kube.New(config)
	return control.Cluster{Client: client}, err
}

func (t *target) completeNode(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), 5*time.Second)
	defer cancel()
	var names []string
	if cluster, err := t.cluster(); err == nil && len(args) == 0 {
		names, _ = cluster.Names(ctx)
	}
	if len(names)+len(args) == 0 && t.mayBeLocal() && t.local.Find(ctx) == nil {
		names = []string{t.local.Node()}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
}

func (t *target) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := t.loader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

// hint is a command for the user to type next.
func hint(command string, agent control.Agent) string {
	return fmt.Sprintf("`%s %s %s`", programName(), command, agent.Node())
}
