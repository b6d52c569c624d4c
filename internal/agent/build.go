package agent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cloud"
	"github.com/nodeagent/nodeagent/internal/cloud/aws"
	"github.com/nodeagent/nodeagent/internal/cloud/gcp"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/recovery"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/pods/hook"
	"github.com/nodeagent/nodeagent/internal/telemetry"
	"github.com/nodeagent/nodeagent/internal/traffic"
	"github.com/nodeagent/nodeagent/internal/traffic/usage"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/internal/trigger/request"
	"github.com/nodeagent/nodeagent/internal/trigger/shutdown"
)

// clouds are those that the agent knows.
var clouds = cloud.Kinds{
	aws.Cloud,
	gcp.Cloud,
}

// agent holds the parts that last as long as the process.
type agent struct {
	Options
	background sync.WaitGroup
	process    *startup.Process
	lock       *shutdown.Lock

	journal *journal.Journal
	self    *node.Self
	events  *node.Events
	kubelet *shutdown.Kubelet
	// hookErr says why the agent does not get the preStop hook's calls.
	hookErr      error
	hookVerdicts hook.Verdicts
	// pacer is one for all that read the connection table.
	pacer *conntrack.Pacer
	asker traffic.Asker
	// usage is nil in an agent that does not drain.
	usage    *usage.Memory
	cloud    *cloud.Detector
	guard    shutdown.Guard
	requests *request.Trigger
	drainer  *drain.Drainer
	reporter *node.Reporter
	recovery *recovery.Watcher
	planner  plan.Planner
}

// newAgent has only what an agent needs while it waits for another to stop.
func newAgent(options Options) *agent {
	a := &agent{Options: options}
	a.lock = shutdown.NewLock(inhibit.Options{RunDir: a.RunDir, DropInDir: a.DropInDir, ConfigDirs: a.LogindDirs, Log: a.Log}, a.Config)
	a.process = &startup.Process{
		Source: a.Source, Client: a.Client, Node: a.Node, Version: a.Version, Listen: a.Config.Listen, RunDir: a.RunDir,
		ProbeFile: a.ProbeFile, Lock: a.lock, Instance: host.NewInstanceLock(a.RunDir), Log: a.Log,
	}
	return a
}

// build needs the instance lock: until then the journal is another agent's.
func (a *agent) build(ctx context.Context, records *journal.Journal) {
	a.journal = records
	a.self, a.events = node.Watch(ctx, a.Client, a.Node), node.StartEvents(ctx, a.Client, a.Node, a.Log)
	a.kubelet = &shutdown.Kubelet{
		Lock: a.lock, Client: a.Client, Self: a.self, Events: a.events, Holds: a.hookHolds, InPod: a.inPod(), Log: a.Log,
		Drains: func() drain.Snapshot { return a.drainer.Snapshot() },
	}
	a.pacer = conntrack.NewPacer(conntrack.ThreadTime)
	if a.OwnsNetwork && a.Config.Traffic.EditResponses && !a.Config.ObserveOnly {
		a.asker = traffic.NewAsker()
	}
	a.cloud = &cloud.Detector{Kinds: clouds, Env: cloud.Env{Settings: a.Config, Client: a.Client, Self: a.self, Namespace: a.Namespace, Log: a.Log}}
	if settings := a.Config.HAProxy; len(settings.Instances) > 0 {
		a.cloud.OnPremises = append(a.cloud.OnPremises, haproxy.New(haproxy.Options{Instances: settings.Instances, Backends: settings.Backends, Log: a.Log}))
	}
	a.guard = shutdown.Guard{
		Policy: node.Policy{Self: a.self, Settings: a.Config, PowerOffLimit: clouds.PowerOffLimit},
		Lock:   a.lock, Kubelet: a.kubelet, Events: a.events, BadSettings: a.Source.Warning(), UndoOnly: a.Source.UndoOnly, Log: a.Log,
	}
	a.requests = &request.Trigger{Self: a.self, StateDir: a.StateDir, Log: a.Log, Warn: func(problem string) { a.events.Warn("BadAnnotation", problem) }}
	a.requests.Reboots = request.Reboots{
		Allowed: a.Config.Reboot.Allowed, Self: a.self.Get, Boot: journal.BootID(a.RunDir), StateDir: a.StateDir, Reboot: a.lock.Reboot, Log: a.Log,
		Warn: func(problem string) { a.events.Warn("RebootFailed", problem) },
	}
	a.requests.Load()
	a.drainer = drain.New(drain.Options{
		NewParts: a.partsToDrain,
		Timeout: func(source trigger.Source) time.Duration {
			return cmp.Or(a.requests.Timeout(source), a.guard.Timeout(source))
		},
		Exempt:      a.guard.Exempt,
		Lifted:      a.self.Lifted,
		AfterReboot: func(ctx context.Context) { a.self.AwaitProxy(ctx, a.Config.Traffic.KubeProxy, a.Log) },
		Journal:     a.journal,
		Boot:        journal.BootID(a.RunDir),
		Uptime:      journal.Uptime,
		Log:         a.Log,
	})
	a.recovery = &recovery.Watcher{
		Drains: a.drainer.Snapshot, Changed: a.drainer.Changed(), Journal: a.journal, Watch: a.watchRecovery, HealthyAfter: a.Config.Balancers.HealthyAfter,
		IsReady: func() bool { return a.self.Has(node.IsReady) }, GiveBackTurn: a.newTurns(ctx).GiveBack,
	}
	a.reporter = &node.Reporter{
		Self: a.self, Events: a.events, Drains: a.drainer, Recovery: a.recovery,
		Protection: a.guard.Protection, LockChanged: &a.lock.Changed, InPod: a.inPod(), Log: a.Log,
	}
	a.planner = plan.Planner{Guard: a.guard, Drains: a.drainer, NewParts: a.partsToPlan, TurnKeepers: a.turnKeepers, JournalErr: a.journal.Err, StateDir: a.StateDir}
}

func (a *agent) inPod() bool { return a.ProbeFile != "" }

func (a *agent) watchPods(ctx context.Context, changed func()) func() ([]*corev1.Pod, error) {
	return a.Client.Pods.Cache(ctx, kube.PodsOn(a.Node), changed).Items
}

func (a *agent) newTelemetry() *telemetry.Telemetry {
	return telemetry.New(telemetry.Options{
		Settings: a.Config, Client: a.Client, Node: a.Node, Namespace: a.Namespace, Version: a.Version, RunDir: a.RunDir,
		Drains: a.drainer, Protection: a.guard.Protection, Log: a.Log,
	})
}

func (a *agent) newServer() *control.Server {
	return &control.Server{
		Self: a.self, Client: a.Client, Drains: a.drainer, Requests: a.requests, Planner: a.planner, Doctor: a.doctor,
		Recovering: a.recovery.Waiting, EndRecovery: a.recovery.Release, Version: a.Version, RunDir: a.RunDir, Log: a.Log,
	}
}

// doctor lists the checks, in the order that they are shown.
func (a *agent) doctor(ctx context.Context) api.Doctor {
	found, traffic := a.cloud.Found(), doctor.Traffic{Settings: a.Config}
	return doctor.Run(ctx, a.Node, slices.Concat([]doctor.Checker{
		doctor.Known(doctor.BadSettings(a.Source.Warning())),
		doctor.Shutdown{
			Settings: a.Config, Status: a.lock.Status(), Timeout: a.guard.Timeout(trigger.Shutdown), Exempt: a.guard.Exempt(), UndoOnly: a.Source.UndoOnly,
			KubeletProblem: a.kubelet.Problem(), KubeletPeriod: a.kubelet.Period(),
		}.Check,
		doctor.PreStop{Client: a.Client, Node: a.Node, Port: a.hookPort(), Err: a.hookErr}.Check,
		traffic.Conntrack,
		traffic.Proxy,
		doctor.RBAC{Client: a.Client, Settings: a.Config, Node: a.Node, Namespace: a.Namespace, More: found.Permissions}.Check,
	}, found.Checks, []doctor.Checker{
		doctor.Balancers{Client: a.Client, Misnamed: found.Misnamed, Search: func(ctx context.Context) ([]lbderegister.Group, error) {
			return a.partsToPlan(ctx, pods.Choices{}).Balancers.Search(ctx)
		}}.Check,
		func(ctx context.Context) []api.Check { return doctor.Entrances(a.planner.ForRequest(ctx, nil)) },
		doctor.Journal{Dir: a.StateDir, LastErr: a.journal.Err(), ObserveOnly: a.Config.ObserveOnly}.Check,
	})...)
}
