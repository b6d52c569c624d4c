// Package startup is what comes before an agent acts: its settings, its wait for the agent that it
// replaces, and telling kubelet or systemd how the start went.
package startup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger/shutdown"
)

// instancePoll is about how long a node is without an acting agent in an update. A shutdown lock is held meanwhile.
const instancePoll = 100 * time.Millisecond

// Process is this agent among the others that may run on the node.
type Process struct {
	Source                SettingsSource
	Client                *kube.Client
	Node, Version, Listen string
	RunDir                string
	// ProbeFile is private to the pod, and empty outside one.
	ProbeFile string
	Lock      *shutdown.Lock
	Instance  *host.InstanceLock
	Log       *slog.Logger

	// lastProbe is what SetProbe last wrote.
	lastProbe string
}

// AwaitTurn returns once no other agent acts on this node, or false if stop ends first.
// The shutdown lock that it takes meanwhile lasts until cover ends, and through a shutdown that is pending then.
func (p *Process) AwaitTurn(stop, cover context.Context, background *sync.WaitGroup) bool {
	if p.Source.Problem != nil && !p.giveWay(stop) {
		return false
	}
	err := p.Instance.Take()
	if errors.Is(err, host.ErrTaken) {
		holder, _ := host.Peek(p.RunDir)
		p.Log.Info("standing by until the agent on duty stops", "itsVersion", holder.Version)
		if err = p.standBy(stop, cover, background); stop.Err() != nil {
			return false
		}
		p.Log.Info("taking over")
	}
	if err != nil {
		p.Log.Warn("a second agent on this node would not be noticed", "cause", err)
	}
	p.publish()
	return true
}

func (p *Process) standBy(stop, cover context.Context, background *sync.WaitGroup) error {
	var unfit atomic.Pointer[error]
	if p.Lock.Wanted {
		unfit.Store(new(shutdown.ErrNotYet))
		background.Go(func() {
			// Its one error, a run directory that cannot be made, would have come from Take.
			_ = inhibit.Keep(cover, inhibit.KeeperOptions{
				RunDir: p.RunDir, Log: p.Log, Name: inhibit.StandbyName,
				AfterLook: func(held bool, problem error) {
					if held {
						unfit.Store(nil)
					} else {
						unfit.Store(new(cmp.Or(problem, shutdown.ErrNotYet)))
					}
				},
			})
		})
	}
	var health *http.Server
	for step.Pause(stop, nil, instancePoll) {
		if err := p.Instance.Take(); !errors.Is(err, host.ErrTaken) {
			return err
		}
		// An update waits for this agent's lock only where it would otherwise lose one.
		holder, _ := host.Peek(p.RunDir)
		if problem := unfit.Load(); p.Source.Problem != nil {
			p.SetProbe(p.Source.Problem)
		} else if problem != nil && holder.Locked {
			p.SetProbe(*problem)
		} else {
			p.SetProbe(nil)
		}
		if health == nil && holder.Listen != "" && holder.Listen != p.Listen {
			if health = p.serveStandby(stop); health != nil {
				defer health.Close()
			}
		}
	}
	return nil
}

// serveStandby answers the pod's probes where the setting listen has changed, and so the acting
// agent does not. It returns nil if the address is in use after all.
func (p *Process) serveStandby(ctx context.Context) *http.Server {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Listen)
	if err != nil {
		return nil
	}
	routes := http.NewServeMux()
	for _, route := range []string{"GET /healthz", "GET /readyz"} {
		routes.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok, standing by\n") })
	}
	server := NewServer(routes)
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	return server
}

// giveWay keeps an agent with bad settings waiting while another acts, or may be about to restart.
// It is false if stop ends first.
func (p *Process) giveWay(stop context.Context) bool {
	if _, alive := host.Peek(p.RunDir); !alive {
		return true
	}
	p.AnnounceStart()
	p.Log.Info("standing by, as the settings cannot be used and another agent is on duty")
	ctx, cancel := context.WithCancel(stop)
	defer cancel()
	node.StartEvents(ctx, p.Client, p.Node, p.Log).OnNode(corev1.EventTypeWarning, badSettingsEvent, "A new agent stands by: "+p.Source.cause())
	for lastAlive := time.Now(); time.Since(lastAlive) < restartWithin; {
		if !step.Pause(stop, nil, time.Second) {
			return false
		}
		if _, alive := host.Peek(p.RunDir); alive {
			lastAlive = time.Now()
		}
	}
	return true
}

// NewServer bounds what a caller can cost.
func NewServer(routes http.Handler) *http.Server {
	return &http.Server{Handler: routes, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, MaxHeaderBytes: 8 << 10}
}

func (p *Process) publish() {
	p.Instance.Publish(host.Holder{Version: p.Version, Listen: p.Listen, Drains: p.Lock.Wanted, Locked: p.Lock.Status().Held})
}

// FollowLock keeps the next agent informed, and calls locked once the standby's shutdown lock is not needed.
func (p *Process) FollowLock(ctx context.Context, locked func()) {
	p.Lock.Changed.Follow(ctx, func() bool {
		if p.publish(); p.Lock.Status().Held {
			locked()
		}
		return true
	})
}

// TakeFromStopped waits a little for an agent that has been told to stop, and then takes its place.
func (p *Process) TakeFromStopped(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for {
		if err := p.Instance.Take(); !errors.Is(err, host.ErrTaken) {
			return err
		}
		if !step.Pause(ctx, nil, instancePoll) {
			return errors.New("an agent still runs on this node: stop its unit or its pod first")
		}
	}
}
