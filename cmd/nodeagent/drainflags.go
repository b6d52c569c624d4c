package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
)

// drainFlags are those of kubectl drain. Each does what it does there, or is refused.
type drainFlags struct {
	timeout                                                  time.Duration
	force, deleteEmptyDir, ignoreDaemonSets, disableEviction bool
	gracePeriod, skipWait                                    int
	podSelector, nodeSelector, dryRun                        string
}

func (f *drainFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after this long; 0 is 24h (default: the node's timeout)")
	flags.BoolVar(&f.force, "force", false, "also evict pods that have no controller")
	flags.BoolVar(&f.deleteEmptyDir, "delete-emptydir-data", false, "go on even if pods have emptyDir volumes, whose data is lost")
	flags.BoolVar(&f.ignoreDaemonSets, "ignore-daemonsets", true, "leave the pods of DaemonSets, which is always done")
	flags.IntVar(&f.gracePeriod, "grace-period", -1, "the `seconds` that each pod gets to stop; if negative, its own")
	flags.StringVar(&f.podSelector, "pod-selector", "", "move only the pods that match this label `selector`")
	flags.StringVar(&f.dryRun, "dry-run", "none", "print the plan and change nothing, unless the `mode` is none")
	flags.Lookup("dry-run").NoOptDefVal = "client"
	flags.IntVar(&f.skipWait, "skip-wait-for-delete-timeout", 0, "accepted; a pod is always given up 10 `seconds` after its grace period")
	flags.BoolVar(&f.disableEviction, "disable-eviction", false, "refused: a requested drain never overrides a disruption budget")
	flags.StringVarP(&f.nodeSelector, "selector", "l", "", "")
	_ = flags.MarkHidden("selector")
	_ = command.RegisterFlagCompletionFunc("dry-run", cobra.FixedCompletions([]string{"none", "client", "server"}, cobra.ShellCompDirectiveNoFileComp))
}

func (f *drainFlags) isDryRun() bool { return f.dryRun != "none" && f.dryRun != "false" }

// request also tells the user where a flag does not quite do what it does in kubectl.
func (f *drainFlags) request(command *cobra.Command) (api.Request, error) {
	if err := f.refusal(); err != nil {
		return api.Request{}, err
	}
	request := api.Request{Force: f.force, PodSelector: f.podSelector, TimeoutSeconds: int(math.Ceil(f.timeout.Seconds()))}
	if f.timeout == 0 && command.Flags().Changed("timeout") {
		request.TimeoutSeconds = int(config.MaxTimeout.Seconds())
	}
	if f.gracePeriod >= 0 {
		request.GracePeriodSeconds = max(f.gracePeriod, 1)
	}
	if err := request.Validate(); err != nil {
		return api.Request{}, err
	}
	if f.gracePeriod == 0 {
		tell(command, "Using a grace period of 1 s, as 0 would drop each pod from the API while it still runs.")
	}
	if f.skipWait > 0 && f.skipWait != 10 {
		tell(command, fmt.Sprintf("A pod that is stuck terminating is given up 10 s after its grace period, not %d s.", f.skipWait))
	}
	return request, nil
}

func (f *drainFlags) refusal() error {
	switch {
	case f.disableEviction:
		return errors.New("--disable-eviction is refused, as a requested drain never overrides a disruption budget: change the budget, or delete the pod that it holds")
	case !f.ignoreDaemonSets:
		return errors.New("--ignore-daemonsets=false is refused, as the pods of DaemonSets always stay, and the agent may be one")
	case f.nodeSelector != "":
		return errors.New("--selector is refused, as drain follows one node: name each in turn")
	case f.timeout < 0:
		return errors.New("the timeout must be from 1s to 24h")
	case f.isDryRun() && f.dryRun != "client" && f.dryRun != "server" && f.dryRun != "true":
		return fmt.Errorf("--dry-run must be none, client or server, not %.40q", f.dryRun)
	}
	return nil
}
