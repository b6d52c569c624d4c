// Package agent wires the triggers, the drain and its parts into the process that runs on a node.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Options say where the agent runs.
type Options struct {
	Config config.Config
	// Source is where Config came from. LoadSettings returns the two.
	Source SettingsSource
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
	Log  *slog.Logger
}

type agent struct {
	Options
	self     *node.Self
	events   *node.Events
	journal  *journal.Journal
	shutdown *inhibit.Shutdown
	probe    probe
	// boot names this boot of the node.
	boot string
	// pacer is one for all that read the connection table.
	pacer *conntrack.Pacer
	// shutdownChanged is woken when the lock's status changes.
	shutdownChanged step.Signal
	providers       providerList
	// localPods starts a lasting watch of the node's pods, for the listeners that need one.
	localPods   func() *kube.Cache[corev1.Pod]
	podsChanged step.Signal
	// draining is true from a drain's start until it has been undone.
	draining atomic.Bool
	drainer  *drain.Drainer
	// leftAsItIs means that an agent with no settings keeps off a drain that may still be wanted.
	leftAsItIs atomic.Bool
	// latest is the parts of the latest drain, or nil once it has been undone.
	latest atomic.Pointer[drainParts]

	conditions conditionState
	control    controlState
	signals    signalState
}

func newAgent(options Options) *agent {
	a := &agent{Options: options, probe: probe{file: options.ProbeFile, log: options.Log}, pacer: conntrack.NewPacer(conntrack.ThreadTime)}
	a.shutdown = inhibit.New(inhibit.Options{
		RunDir: a.RunDir, DropInDir: a.DropInDir, ConfigDirs: a.LogindDirs, Observe: a.Config.ObserveOnly,
		Log: a.Log, OnChange: a.shutdownChanged.Wake,
	})
	return a
}

// connect is for the agent on duty: until then the journal is another's.
func (a *agent) connect(ctx context.Context) {
	a.journal, a.boot = journal.Open(a.StateDir, a.Log), journal.BootID(a.RunDir)
	a.self = node.Watch(ctx, a.Client, a.Node)
	a.localPods = sync.OnceValue(func() *kube.Cache[corev1.Pod] {
		return a.Client.Pods.Cache(ctx, kube.PodsOn(a.Node), a.podsChanged.Wake)
	})
	a.events = node.StartEvents(ctx, a.Client, a.Node, a.Log)
}

// Run returns once stop has ended and no shutdown is being held.
func Run(stop context.Context, options Options) error {
	a, post := newAgent(options), host.NewInstanceLock(options.RunDir)
	defer post.Leave() // last, so that the next agent finds the ports free
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	cover, endCover := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	defer endCover()

	if err := a.failOneStart(); err != nil {
		return err
	}
	background.Go(func() { a.feedWatchdog(ctx) })
	if !a.awaitDuty(stop, cover, post, &background) {
		return nil
	}
	a.connect(ctx)
	a.keepSettings()
	a.drainer = a.newDrainer()
	a.leftAsItIs.Store(a.Source.UndoOnly && a.journal.Record().Drain != nil)
	// The agent before this one has gone by now, so a port that is taken must not cost the node its drains.
	if err := errors.Join(a.serve(ctx, &background), a.serveAgentCheck(ctx, &background), a.servePreStop(ctx, &background)); err != nil {
		a.Log.Error("going on without a listener", "cause", err)
		a.events.OnNode(corev1.EventTypeWarning, "ListenFailed", err.Error())
	}

	calm, hurry := context.WithCancel(ctx)
	defer hurry()
	held := &shutdownHold{Inbox: urgentInbox{a.drainer, func() {
		hurry()
		a.drainer.Recheck(a.self.Lifted) // a notice must not rest on a drain that no longer stands
	}}}
	var inbox, shutdownInbox trigger.Inbox = held.Inbox, held
	switch {
	case a.Source.UndoOnly:
		inbox, shutdownInbox = deaf{}, deaf{}
		background.Go(func() { a.onlyUndo(ctx) })
	case a.Config.ObserveOnly:
		inbox = a.observe(ctx)
		shutdownInbox = inbox
		if a.journal.Record().Drain != nil {
			a.Log.Warn("an earlier agent's drain stays as it is, as the setting observeOnly is on")
		}
	default:
		background.Go(func() { a.followMarks(ctx) })
		background.Go(func() { a.keepAccountingOn(ctx) })
		background.Go(func() { a.runDrainer(ctx, calm) })
	}
	background.Go(func() { a.watchShutdown(ctx, shutdownInbox) })
	background.Go(func() { a.followLock(ctx, post, endCover) })
	background.Go(func() { node.Trigger{Self: a.self, Settings: a.Config.Triggers}.Watch(ctx, inbox) })
	background.Go(func() { a.watchCloud(ctx, inbox) })
	background.Go(func() { a.followTimeout(ctx) })
	background.Go(func() { a.watchKubelet(ctx) })
	background.Go(func() { a.publishConditions(ctx) })
	background.Go(func() { a.serveControl(ctx, inbox) })
	background.Go(func() { a.runSignals(ctx) })
	a.awaitFirstLook(stop)
	a.announceStart()

	<-stop.Done()
	held.outlast(a.Log)
	return nil
}
