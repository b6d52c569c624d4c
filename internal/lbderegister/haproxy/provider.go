// Package haproxy drains servers through HAProxy's runtime API. A group is one backend of one instance.
package haproxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// recheck bounds the time for which a reload puts a drained server back in rotation.
	recheck = 500 * time.Millisecond
	// settle allows for such a reload. A drain itself takes effect at once.
	settle = 5 * time.Second
	// findTries gets the search past a restart.
	findTries = 3
)

// Options say where to look.
type Options struct {
	// Instances are runtime APIs: host:port, or the path of a Unix socket.
	Instances []string
	// Backends narrows the search. None means all.
	Backends []string
	Log      *slog.Logger
}

// Provider implements lbderegister.Slots.
type Provider struct {
	options   Options
	nodeAddrs atomic.Pointer[[]netip.Addr]
}

var _ lbderegister.Slots = (*Provider)(nil)

// New makes no call.
func New(options Options) *Provider {
	p := &Provider{options: options}
	p.nodeAddrs.Store(new([]netip.Addr))
	return p
}

// Name implements lbderegister.Provider.
func (*Provider) Name() string { return "haproxy" }

// Find asks all instances at once.
func (p *Provider) Find(ctx context.Context, subject lbderegister.Subject, found func(lbderegister.Group)) error {
	p.nodeAddrs.Store(&subject.NodeAddrs)
	addrs := slices.Concat(subject.NodeAddrs, subject.PodAddrs)
	errs := make([]error, len(p.options.Instances))
	var all sync.WaitGroup
	for n, address := range p.options.Instances {
		all.Go(func() {
			for try := 1; ; try++ {
				var groups []lbderegister.Group
				groups, errs[n] = p.search(ctx, instance(address), addrs)
				if errs[n] != nil && try < findTries && step.Pause(ctx, nil, recheck) {
					continue
				}
				checkers := instance(address).addrs(ctx, subject.NodeAddrs)
				for _, group := range groups {
					group.Checkers = checkers
					found(group)
				}
				return
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// FindNew has nothing to add, as Find sees every backend.
func (*Provider) FindNew(context.Context, lbderegister.Subject, func(lbderegister.Group)) error {
	return nil
}

// search returns the groups that it could read, even beside an error.
func (p *Provider) search(ctx context.Context, i instance, addrs []netip.Addr) (groups []lbderegister.Group, err error) {
	scopes := p.options.Backends
	if len(scopes) == 0 {
		scopes = []string{""}
	}
	var backends []string
	for _, scope := range scopes {
		servers, err := i.servers(ctx, scope)
		if err != nil {
			return nil, err
		}
		if scope != "" && len(servers) == 0 {
			p.options.Log.Warn("a backend in the setting haproxy.backends is missing or empty", "backend", scope, "instance", string(i))
		}
		for _, s := range servers {
			if slices.Contains(addrs, s.addr) && !slices.Contains(backends, s.backend) {
				backends = append(backends, s.backend)
			}
		}
	}
	for _, backend := range backends {
		members, readErr := p.members(ctx, i, backend)
		if readErr != nil {
			err = readErr
			continue
		}
		ref := lbderegister.GroupRef{Provider: p.Name(), ID: backend + "@" + string(i), Name: fmt.Sprintf("the backend %s of HAProxy at %s", backend, i)}
		groups = append(groups, lbderegister.Group{GroupRef: ref, Members: members, Settle: settle, Recheck: recheck})
	}
	return groups, err
}

// locate is false for an instance that has been taken out of the settings since the journal was written.
func (p *Provider) locate(ref lbderegister.GroupRef) (i instance, backend string, ok bool) {
	backend, address, _ := strings.Cut(ref.ID, "@")
	return instance(address), backend, backend != "" && slices.Contains(p.options.Instances, address)
}

// Members implements lbderegister.Provider. An empty slot is a member with no address.
func (p *Provider) Members(ctx context.Context, ref lbderegister.GroupRef) ([]lbderegister.Member, error) {
	i, backend, ok := p.locate(ref)
	if !ok {
		return nil, nil
	}
	return p.members(ctx, i, backend)
}

func (p *Provider) members(ctx context.Context, i instance, backend string) ([]lbderegister.Member, error) {
	servers, err := i.servers(ctx, backend)
	if err != nil || len(servers) == 0 {
		return nil, err
	}
	idle, err := i.idleTimes(ctx, backend, servers[0].backendID)
	if err != nil {
		return nil, err
	}
	members, now := make([]lbderegister.Member, len(servers)), time.Now()
	for n, s := range servers {
		members[n] = lbderegister.Member{
			Target:  s.target(),
			State:   s.state(),
			OnNode:  slices.Contains(*p.nodeAddrs.Load(), s.addr),
			Foreign: s.state() == lbderegister.Leaving && !s.drained(),
			// A server that a reload took out of the statistics counts as in use.
			LastUsed: now.Add(-idle[s.name]),
		}
	}
	return members, nil
}
