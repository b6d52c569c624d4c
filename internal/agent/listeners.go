package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy/agentcheck"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
	"github.com/nodeagent/nodeagent/internal/telemetry"
)

func (a *agent) serveHealth(ctx context.Context, signals *telemetry.Telemetry) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.Config.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with the setting listen", err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /readyz", a.lock.ServeReady)
	routes.HandleFunc("GET /metrics", signals.ServeMetrics)
	server := startup.NewServer(routes)
	a.background.Go(func() { _ = server.Serve(listener) }) // it ends only by Close
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}

func (a *agent) serveAgentCheck(ctx context.Context) error {
	settings := a.Config.HAProxy.AgentCheck
	if settings.Address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", settings.Address)
	if err != nil {
		return fmt.Errorf("%w: choose another address with the setting haproxy.agentCheck.address", err)
	}
	words := agentcheck.ByState
	if settings.Answer == config.AnswerWeight {
		words = agentcheck.ByWeight
	}
	localPods := a.watchPods(ctx, func() {})
	responder := agentcheck.New(agentcheck.Options{Words: words, StateDir: a.StateDir, Log: a.Log, Judge: func(addr netip.Addr) agentcheck.Verdict {
		now := a.drainer.Snapshot()
		world := agentcheck.World{Draining: now.OutOfService, Unsettled: now.NeedsUndo, IsLeaving: now.IsLeaving}
		world.Node, _ = a.self.Get() // what cannot be read is Unknown
		world.Pods, _ = localPods()  // likewise
		return world.Judge(addr)
	}})
	a.background.Go(func() { responder.Serve(ctx, listener) })
	return nil
}

func (a *agent) marker() healthcheck.Marker { return healthcheck.Marker{a.RunDir, a.StateDir} }

// serveInService needs no settings, and begins while another agent may still be on duty.
func (a *agent) serveInService(ctx context.Context) error {
	if a.InServicePort == 0 {
		return nil
	}
	wait, err := healthcheck.Serve(ctx, a.marker(), a.InServicePort, false)
	a.background.Go(wait)
	return err
}
