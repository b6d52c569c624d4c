// Package agent builds the parts of the process that runs on a node, and starts them.
package agent

import (
	"context"
	"errors"
	"log/slog"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/host/sysctl"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/telemetry"
	"github.com/nodeagent/nodeagent/internal/traffic/usage"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/internal/trigger/cordon"
	"github.com/nodeagent/nodeagent/internal/trigger/eviction"
	"github.com/nodeagent/nodeagent/internal/trigger/request"
)

// Options say where the agent runs.
type Options struct {
	Config config.Config
	// Source is where Config came from. startup.LoadSettings returns the two.
	Source startup.SettingsSource
	Client *kube.Client
	// Node is the name of this node, and Namespace is where agents keep what they share.
	Node, Namespace string
	Version         string
	// StateDir outlives a reboot. RunDir does not.
	StateDir, RunDir string
	// LogindDirs are the host's logind.conf.d directories, which the agent only reads.
	LogindDirs []string
	// DropInDir is the one that it writes to, if not the usual one.
	DropInDir string
	// KubeletConfigDir is kubelet's --config-dir, or empty.
	KubeletConfigDir string
	// ProbeFile is read by the pod's startup probe, or empty.
	ProbeFile string
	// OwnsNetwork lets the agent add nftables rules, which it must not where it shares a network with others, as in a test.
	OwnsNetwork bool
	// InServicePort is zero for none.
	InServicePort uint16
	Log           *slog.Logger
}

// Run returns once stop has ended and no shutdown is being held.
func Run(stop context.Context, options Options) error {
	a := newAgent(options)
	defer a.process.Instance.Leave() // last, so that the next agent finds the ports free
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	cover, endCover := context.WithCancel(ctx)
	defer a.background.Wait()
	defer cancel()
	defer endCover()

	if err := a.process.FailOneStart(); err != nil {
		return err
	}
	a.start(ctx, a.process.FeedWatchdog)
	inServiceErr := a.serveInService(ctx)
	if !a.process.AwaitTurn(stop, cover, &a.background) {
		return nil
	}
	a.build(ctx, journal.Open(a.StateDir, a.Log))
	a.Source.Keep(a.StateDir, a.events, a.Log)
	if a.OwnsNetwork && !a.Config.ObserveOnly && !a.Source.UndoOnly {
		a.usage = usage.Open(a.StateDir, a.Log)
		a.start(ctx, a.usage.Run)
	}
	signals := a.newTelemetry()
	// The agent before this one has gone by now, so a port that is taken must not cost the node its drains.
	a.hookErr = a.servePreStop(ctx)
	if err := errors.Join(inServiceErr, a.serveHealth(ctx, signals), a.serveAgentCheck(ctx), a.hookErr); err != nil {
		a.Log.Error("going on without a listener", "cause", err)
		a.events.OnNode(corev1.EventTypeWarning, "ListenFailed", err.Error())
	}

	// The modes differ in who gets the triggers' notices, and in what may write.
	var inbox trigger.Renewer
	switch {
	case a.Source.UndoOnly:
		a.startUndoOnly(ctx, signals)
		inbox = trigger.NopInbox{}
	case a.Config.ObserveOnly:
		inbox = a.startObserveOnly(ctx)
	default:
		inbox = a.startDraining(ctx, signals)
	}
	shutdowns := a.kubelet.Within(inbox)
	a.background.Go(func() { a.lock.Run(ctx, shutdowns, a.guard.Timeout(trigger.Shutdown)) })
	a.background.Go(func() { a.process.FollowLock(ctx, endCover) })
	a.background.Go(func() { cordon.Trigger{Self: a.self, Settings: a.Config.Triggers}.Watch(ctx, inbox) })
	a.background.Go(func() { a.watchEvictions(ctx, inbox) })
	a.background.Go(func() { a.requests.Watch(ctx, inbox) })
	a.background.Go(func() { a.cloud.Run(ctx, inbox, inbox == a.drainer) })
	a.start(ctx, a.guard.FollowTimeout, a.kubelet.Follow, a.recover, a.reporter.KeepConditions, a.reporter.KeepReport, a.newServer().Run, signals.ListenForScrapes)
	a.lock.Changed.Follow(stop, a.lock.Untried)
	a.process.AnnounceStart()

	<-stop.Done()
	a.kubelet.Stopping()
	a.lock.AwaitRelease(ctx)
	return nil
}

func (a *agent) start(ctx context.Context, loops ...func(context.Context)) {
	for _, loop := range loops {
		a.background.Go(func() { loop(ctx) })
	}
}

func (a *agent) startDraining(ctx context.Context, signals *telemetry.Telemetry) trigger.Renewer {
	a.start(ctx, signals.Run)
	a.background.Go(func() { a.self.FollowMarks(ctx, a.drainer) })
	a.background.Go(func() { a.requests.RebootWhenDrained(ctx, a.drainer.Snapshot, a.drainer.Changed()) })
	a.background.Go(func() { sysctl.KeepAccountingOn(ctx, a.RunDir, a.Log) })
	if a.inPod() && a.OwnsNetwork && a.lock.Wanted {
		a.background.Go(func() {
			if err := a.lock.StartHoldUnit(ctx, a.StateDir); err != nil {
				a.Log.Warn("a shutdown that bypasses logind may not be held", "cause", err)
			}
		})
	}
	if a.Config.Kubelet.TurnOffGracefulShutdown {
		a.background.Go(func() { a.guard.TurnOffKubelet(ctx, a.KubeletConfigDir, a.drainer) })
	}
	a.background.Go(func() {
		// The lock is being taken meanwhile. The Node has the timeout, so it is worth a moment.
		if err := a.self.AwaitBriefly(ctx); err != nil {
			a.Log.Warn("the Node cannot be read yet", "node", a.Node, "cause", err)
		}
		a.drainer.Run(ctx, a.lock, a.reporter, signals)
	})
	return a.drainer
}

func (a *agent) watchEvictions(ctx context.Context, inbox trigger.Inbox) {
	if !a.Config.Triggers.Evictions {
		inbox.Withdraw(trigger.Eviction)
		return
	}
	eviction.Trigger{Self: a.self.Get, SelfChanged: &a.self.Changed, WatchPods: a.watchPods, Drains: a.drainer.Snapshot}.Watch(ctx, inbox)
}

func (a *agent) startObserveOnly(ctx context.Context) trigger.Renewer {
	if a.drainer.Snapshot().NeedsUndo {
		a.Log.Warn("an earlier agent's drain stays as it is, as the setting observeOnly is on")
	}
	return (&plan.ObserveOnlyInbox{Plan: a.planner.ForNotice, CountNodes: a.Client.Nodes.Count, Event: a.events.OnNode, Log: a.Log}).Start(ctx)
}

// startUndoOnly puts the node back unless its drain may still be wanted: by a request, or by a trigger of
// this boot that cannot be watched without settings.
func (a *agent) startUndoOnly(ctx context.Context, signals *telemetry.Telemetry) {
	a.drainer.Suspend()
	a.start(ctx, signals.Run)
	a.background.Go(func() {
		if a.drainer.Snapshot().OnlyRequested() && request.AwaitNone(ctx, a.self) {
			_ = a.drainer.Undo(ctx, a.reporter) // it fails only when the agent stops
		}
	})
}
