package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/inhibit"
)

// dutyPoll is about how long a node is without an acting agent in an update. A lock is held meanwhile.
const dutyPoll = 100 * time.Millisecond

// holdsShutdowns is false for an agent that wants no lock.
func (a *agent) holdsShutdowns() bool { return a.Config.Triggers.Shutdown && !a.Config.ObserveOnly }

// awaitDuty returns once no other agent acts on this node, or false if stop ends first.
// The lock that it takes meanwhile lasts until cover ends, and through a shutdown that is pending then.
func (a *agent) awaitDuty(stop, cover context.Context, post *host.InstanceLock, background *sync.WaitGroup) bool {
	if a.Source.Problem != nil && !a.giveWay(stop) {
		return false
	}
	err := post.Take()
	if errors.Is(err, host.ErrTaken) {
		holder, _ := host.Peek(a.RunDir)
		a.Log.Info("standing by until the agent on duty stops", "itsVersion", holder.Version)
		if err = a.standBy(stop, cover, post, background); stop.Err() != nil {
			return false
		}
		a.Log.Info("taking over")
	}
	if err != nil {
		a.Log.Warn("a second agent on this node would not be noticed", "cause", err)
	}
	a.publishDuty(post)
	return true
}

func (a *agent) standBy(stop, cover context.Context, post *host.InstanceLock, background *sync.WaitGroup) error {
	var unfit atomic.Pointer[error]
	if a.holdsShutdowns() {
		unfit.Store(new(errNoLockYet))
		background.Go(func() {
			// Its one error, a run directory that cannot be made, would have come from Take.
			_ = inhibit.Keep(cover, inhibit.KeeperOptions{
				RunDir: a.RunDir, Log: a.Log, Name: inhibit.StandbyName,
				AfterLook: func(held bool, problem error) {
					if held {
						unfit.Store(nil)
					} else {
						unfit.Store(new(cmp.Or(problem, errNoLockYet)))
					}
				},
			})
		})
	}
	var health *http.Server
	for step.Pause(stop, nil, dutyPoll) {
		if err := post.Take(); !errors.Is(err, host.ErrTaken) {
			return err
		}
		// An update waits for this agent's lock only where it would otherwise lose one.
		holder, _ := host.Peek(a.RunDir)
		if problem := unfit.Load(); a.Source.Problem != nil {
			a.probe.set(a.Source.Problem)
		} else if problem != nil && holder.Locked {
			a.probe.set(*problem)
		} else {
			a.probe.set(nil)
		}
		if health == nil && holder.Listen != "" && holder.Listen != a.Config.Listen {
			if health = a.serveStandby(stop); health != nil {
				defer health.Close()
			}
		}
	}
	return nil
}

var errNoLockYet = errors.New("the shutdown lock is not held yet")

// serveStandby answers the pod's probes where the setting listen has changed, and so the agent on
// duty does not. It returns nil if the address is in use after all.
func (a *agent) serveStandby(ctx context.Context) *http.Server {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.Config.Listen)
	if err != nil {
		return nil
	}
	routes := http.NewServeMux()
	for _, route := range []string{"GET /healthz", "GET /readyz"} {
		routes.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok, standing by\n") })
	}
	server := newServer(routes)
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	return server
}

func (a *agent) publishDuty(post *host.InstanceLock) {
	post.Publish(host.Holder{Version: a.Version, Listen: a.Config.Listen, Drains: a.holdsShutdowns(), Locked: a.shutdown.Status().Held})
}

// followLock keeps the next agent informed, and calls locked once the standby's lock is not needed.
func (a *agent) followLock(ctx context.Context, post *host.InstanceLock, locked func()) {
	for {
		changed := a.shutdownChanged.Next()
		if a.publishDuty(post); a.shutdown.Status().Held {
			locked()
		}
		if !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
}
