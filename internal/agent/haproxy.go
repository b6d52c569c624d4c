package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy/agentcheck"
)

func (a *agent) haproxyProviders() []lbderegister.Provider {
	settings := a.Config.HAProxy
	if len(settings.Instances) == 0 {
		return nil
	}
	return []lbderegister.Provider{haproxy.New(haproxy.Options{Instances: settings.Instances, Backends: settings.Backends, Log: a.Log})}
}

func (a *agent) serveAgentCheck(ctx context.Context, background *sync.WaitGroup) error {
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
	a.localPods() // so that the first question finds them listed
	responder := agentcheck.New(agentcheck.Options{Judge: a.judgeServer, Words: words, StateDir: a.StateDir, Log: a.Log})
	background.Go(func() { responder.Serve(ctx, listener) })
	return nil
}

func (a *agent) judgeServer(addr netip.Addr) agentcheck.Verdict {
	world := agentcheck.World{Draining: a.draining.Load(), Unsettled: a.journal.Record().Drain != nil}
	world.Node, _ = a.self.Get()          // what cannot be read is Unknown
	world.Pods, _ = a.localPods().Items() // likewise
	if latest := a.latest.Load(); latest != nil {
		world.IsLeaving = latest.mover.IsLeaving
	}
	return world.Judge(addr)
}
