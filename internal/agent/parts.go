package agent

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/drain/turn"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

func (a *agent) partsToDrain(ctx context.Context, notes *step.Notes, changed func()) drain.Parts {
	if a.drainer.Snapshot().Drain.Outcome != api.Drained {
		go a.kubelet.Note(ctx, notes)
	}
	parts := a.newParts(ctx, notes, changed, lbderegister.NewSet, func() pods.Choices {
		if !a.drainer.Snapshot().OnlyRequested() {
			return pods.Choices{} // the other trigger wants every pod moved
		}
		return plan.ChoicesOf(a.requests.InForce())
	}).Drain
	parts.Turns = a.newTurns(ctx)
	return parts
}

func (a *agent) newTurns(ctx context.Context) *turn.Taker {
	return turn.New(ctx, turn.Options{
		Leases:       a.Client.Leases,
		Namespace:    a.Namespace,
		Node:         a.Node,
		CountNodes:   a.Client.Nodes.Count,
		Limit:        a.Config.Turns.Limit,
		ControlPlane: func() bool { return a.self.Has(node.IsControlPlane) },
		Self:         a.self.Get,
		Journal:      a.journal,
		Log:          a.Log,
	})
}

// recover follows the node until it is back. If the Node shows a drain that the journal lacks, it first looks for a kept turn.
func (a *agent) recover(ctx context.Context) {
	a.self.Changed.Follow(ctx, func() bool { return !a.self.Has(func(*corev1.Node) bool { return true }) })
	wasDrained := a.self.Has(func(n *corev1.Node) bool { return n.Annotations[api.LastDrainAnnotation] != "" })
	if wasDrained && a.journal.Record().Last == nil {
		if err := a.newTurns(ctx).FindKept(ctx); err != nil {
			a.Log.Info("cannot tell whether the node has kept a turn", "cause", err)
		}
	}
	a.recovery.Run(ctx)
}

func (a *agent) turnKeepers(ctx context.Context) []string {
	kept, _ := turn.Kept(ctx, a.Client.Leases, a.Namespace) // doctor's check of RBAC says why not
	return slices.Sorted(maps.Keys(kept))
}

func (a *agent) partsToPlan(ctx context.Context, choices pods.Choices) plan.Parts {
	notes, changed := &step.Notes{Log: slog.New(slog.DiscardHandler)}, new(step.Signal)
	var balancers *lbderegister.DryRun
	recording := func(ctx context.Context, options lbderegister.Options) *lbderegister.Set {
		balancers = lbderegister.NewDryRun(ctx, options)
		return balancers.Set
	}
	parts := a.newParts(ctx, notes, changed.Wake, recording, func() pods.Choices { return choices })
	parts.Balancers, parts.Notes, parts.Changed = balancers, notes, changed
	return parts
}

// newParts builds the parts of one drain. They change nothing until a step asks them to.
func (a *agent) newParts(ctx context.Context, notes *step.Notes, changed func(),
	newSet func(context.Context, lbderegister.Options) *lbderegister.Set, choices func() pods.Choices,
) plan.Parts {
	var listed step.Signal
	onListed := func() {
		listed.Wake()
		changed()
	}
	// Each drain lists afresh: after an outage of the API server, an older watch can be behind and not say so.
	localPods := a.Client.Pods.Cache(ctx, kube.PodsOn(a.Node), onListed)
	services := kubeproxy.NewCatalog(ctx, a.Client, onListed).Services

	checks := healthcheck.New(ctx, a.marker(), notes)
	balancers := newSet(ctx, lbderegister.Options{
		Providers: a.cloud.Providers,
		Subject: func(ctx context.Context) (lbderegister.Subject, error) {
			return drain.Subject(ctx, a.self.Get, localPods, services, &listed)
		},
		Label:       a.self,
		Checks:      checks,
		LabelSettle: a.Config.Balancers.Settle,
		Journal:     a.journal,
		Notes:       notes,
		Log:         a.Log,
		Changed:     changed,
	})
	watcher := a.watchTraffic(ctx, notes, changed)
	entrances := &traffic.Node{
		Watcher: watcher, Services: services, Pods: localPods.Items, EachPod: a.eachPod, CountNodes: a.Client.Nodes.Count,
		Cluster: kubeproxy.NewCluster(ctx, a.Client), HostPorts: a.Config.Traffic.HostPorts, Notes: notes,
		ResetsUnhealthy: func() bool { return a.self.Has(clouds.ResetsUnhealthy) }, HealthyAfter: a.Config.Balancers.HealthyAfter,
		InServicePort: a.InServicePort, IsExcluded: a.isExcluded,
	}
	// The agent check drains a server and keeps its sticky sessions, which a failed check would end.
	if a.OwnsNetwork && a.Config.Balancers.FailChecks && a.Config.HAProxy.AgentCheck.Address == "" {
		entrances.Checks = checks
	}
	if a.usage != nil {
		entrances.WasUsed = a.usage.Follow()
	}
	mover := pods.NewMover(ctx, pods.Options{
		Client:           a.Client,
		Node:             a.Node,
		Namespace:        a.Namespace,
		KubeletStopsPods: a.kubelet.Begun,
		KubeletStopsAt:   a.kubelet.StopsAt,
		HookVerdict:      a.hookVerdict,
		Pods:             localPods,
		Services:         services,
		Settings:         a.Config.Pods,
		UnknownSettle:    a.Config.Balancers.Settle,
		HealthyAfter:     a.Config.Balancers.HealthyAfter,
		Balancers:        balancers,
		Traffic:          watcher,
		Entrances:        entrances,
		HasVolumes:       a.self.HasVolumes,
		Choices:          choices,
		Warn:             a.events.WarnPod,
		Notes:            notes,
		Log:              a.Log,
		Changed:          changed,
	})
	forDrain := drain.Parts{
		Node: a.self, Balancers: balancers, Entrances: entrances, PodLedger: mover, KubeletStopsPods: a.kubelet.Begun,
		Details: &drain.Details{Balancers: balancers.Progress, Entrances: watcher.Verdicts, Pods: mover.Progress, IsLeaving: mover.IsLeaving},
	}
	if a.Config.Pods.Move {
		forDrain.Pods = mover
	}
	return plan.Parts{Drain: forDrain, Mover: mover, Entrances: entrances}
}

func (a *agent) watchRecovery(ctx context.Context) (local func() ([]*corev1.Pod, error), busy func() []string) {
	parts := a.partsToPlan(ctx, pods.Choices{})
	return parts.Entrances.Pods, func() []string { return parts.Entrances.Reached(ctx, parts.Balancers.NodeRemovals()) }
}

func (a *agent) eachPod(ctx context.Context, namespace string, selector map[string]string, visit func(*corev1.Pod) bool) error {
	return a.Client.Pods.Each(ctx, kube.Query{Namespace: namespace, Labels: labels.Set(selector).String(), Cached: true}, visit)
}

func (a *agent) isExcluded(ctx context.Context, name string) bool {
	other, err := a.Client.Nodes.Get(ctx, "", name)
	return err == nil && node.IsExcluded(other)
}

func (a *agent) watchTraffic(ctx context.Context, notes *step.Notes, changed func()) *traffic.Watcher {
	return traffic.NewWatcher(ctx, traffic.Options{
		Meter:      disconnect.Closer{Meter: conntrack.NewMeter(a.Config.Traffic.IdleAfter)},
		Pacer:      a.pacer,
		QuietFloor: a.Config.Traffic.QuietFloor,
		Asker:      a.asker,
		CheckDataPlane: func(ctx context.Context) error {
			_, err := kubeproxy.Mode(ctx, a.Config.Traffic.KubeProxy)
			return err
		},
		Notes:   notes,
		Changed: changed,
	})
}
