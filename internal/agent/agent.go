// Package agent wires the triggers, the drain and its parts into the process that runs on a node.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/journal"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Options say where the agent runs.
type Options struct {
	Config config.Config
	Client *kube.Client
	// Node is the name of this node, and Namespace is where agents keep what they share.
	Node, Namespace string
	Version         string
	// StateDir outlives a reboot. RunDir does not.
	StateDir, RunDir string
	// LogindDirs are the host's logind.conf.d directories, which the agent only reads.
	LogindDirs []string
	Log        *slog.Logger
}

type agent struct {
	Options
	self     *node.Self
	events   *node.Events
	journal  *journal.Journal
	shutdown *inhibit.Shutdown
	// shutdownChanged is woken when the lock's status changes.
	shutdownChanged step.Signal
	providers       providerList
	// localPods starts a lasting watch of the node's pods, for the listeners that need one.
	localPods   func() *kube.Mirror[corev1.Pod]
	podsChanged step.Signal
	// draining is true from a drain's start until it has been undone.
	draining atomic.Bool
	drainer  *drain.Drainer
	// latest is the parts of the latest drain, or nil once it has been undone.
	latest atomic.Pointer[drainParts]

	conditions conditionState
	control    controlState
	signals    signalState
}

// Run returns once stop has ended and no shutdown is being held.
func Run(stop context.Context, options Options) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()

	a := &agent{Options: options, journal: journal.Open(options.StateDir, options.Log)}
	a.self = node.Watch(ctx, a.Client, a.Node)
	a.localPods = sync.OnceValue(func() *kube.Mirror[corev1.Pod] {
		return a.Client.Pods.Mirror(ctx, kube.PodsOn(a.Node), a.podsChanged.Wake)
	})
	a.events = node.StartEvents(ctx, a.Client, a.Node, a.Log)
	a.shutdown = inhibit.New(inhibit.Options{RunDir: a.RunDir, ConfigDirs: a.LogindDirs, Log: a.Log, OnChange: a.shutdownChanged.Wake})
	// Counters reach only the flows that start after this.
	if err := conntrack.EnableAccounting(); err != nil {
		a.Log.Warn("drains will be slower, as connections cannot be timed", "cause", err)
	}
	if err := errors.Join(a.serve(ctx, &background), a.serveAgentCheck(ctx, &background), a.servePreStop(ctx, &background)); err != nil {
		return err
	}

	a.drainer = a.newDrainer()
	drainer := a.drainer
	held := &shutdownHold{Inbox: drainer}
	background.Go(func() { a.watchShutdown(ctx, held) })
	background.Go(func() { node.Trigger{Self: a.self, Settings: a.Config.Triggers}.Watch(ctx, drainer) })
	background.Go(func() { a.watchCloud(ctx, drainer) })
	background.Go(func() { a.followTimeout(ctx) })
	background.Go(func() { a.warnOfKubelet(ctx) })
	background.Go(func() { a.publishConditions(ctx) })
	background.Go(func() { a.serveControl(ctx, drainer) })
	background.Go(func() { a.runSignals(ctx) })
	background.Go(func() {
		// The lock is being taken meanwhile. The Node has the timeout, so it is worth a moment.
		wait, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if _, err := a.self.Await(wait); err != nil {
			a.Log.Warn("the Node cannot be read yet", "node", a.Node, "cause", err)
		}
		drainer.Run(ctx)
	})

	<-stop.Done()
	held.outlast(a.Log)
	return nil
}

func (a *agent) watchShutdown(ctx context.Context, inbox notice.Inbox) {
	if a.Config.Triggers.Shutdown {
		a.shutdown.SetTimeout(a.timeout(notice.Shutdown))
		a.shutdown.Watch(ctx, inbox)
		return
	}
	inbox.Withdraw(notice.Shutdown)
	if err := inhibit.StandDown(a.RunDir); err != nil {
		a.Log.Warn("the keeper may still hold a shutdown", "cause", err)
	}
}
