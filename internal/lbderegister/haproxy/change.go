package haproxy

import (
	"context"
	"slices"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Remove sets the state drain, in which a server keeps its bound clients and gets no others.
func (p *Provider) Remove(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target) error {
	return p.eachSlot(ctx, ref, targets, func(i instance, s server, target lbderegister.Target) error {
		// "state drain" would end a maint.
		if s.target() != target || s.state() == lbderegister.Leaving {
			return nil
		}
		p.options.Log.Info("draining a server", "server", s.name, "group", ref.Name)
		return i.set(ctx, s, "state drain")
	})
}

// Restore ends the drain, and leaves a server alone that has been put in maint since.
func (p *Provider) Restore(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target) error {
	return p.eachSlot(ctx, ref, targets, func(i instance, s server, _ lbderegister.Target) error {
		if !s.drained() {
			return nil
		}
		return i.set(ctx, s, "state ready")
	})
}

// Vacate hands a slot over to its health check, which needs no agent to bring it up for the next pod.
func (p *Provider) Vacate(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target) (kept []lbderegister.Target, err error) {
	err = p.eachSlot(ctx, ref, targets, func(i instance, s server, target lbderegister.Target) error {
		switch {
		case !s.drained():
			return nil
		case s.target() != target, s.op == opStopped:
		case s.checked():
			if err := i.set(ctx, s, "health down"); err != nil {
				return err
			}
		default:
			// With no check, nothing would ever bring it up again.
			kept = append(kept, target)
			return nil
		}
		return i.set(ctx, s, "state ready")
	})
	return kept, err
}

// eachSlot reads the backend afresh, and visits the server of each target's name that still exists.
func (p *Provider) eachSlot(ctx context.Context, ref lbderegister.GroupRef, targets []lbderegister.Target, visit func(instance, server, lbderegister.Target) error) error {
	i, backend, ok := p.locate(ref)
	if !ok {
		p.options.Log.Warn("leaving servers as they are, as their HAProxy is no longer in the setting haproxy.instances", "group", ref.Name)
		return nil
	}
	servers, err := i.servers(ctx, backend)
	if err != nil {
		return err
	}
	for _, target := range targets {
		if n := slices.IndexFunc(servers, func(s server) bool { return s.name == target.ID }); n >= 0 {
			if err := visit(i, servers[n], target); err != nil {
				return err
			}
		}
	}
	return nil
}
