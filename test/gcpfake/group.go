package gcpfake

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

// Lag is how long the balancer goes on sending to an endpoint that the API no longer lists.
const Lag = 20 * time.Second

// GroupOptions describe a network endpoint group that has the same name in each of its zones.
type GroupOptions struct {
	Name  string
	Zones []string
	// Lag defaults to the constant.
	Lag time.Duration
	// Traffic, if set, puts a real HAProxy in front of the endpoints, always in HTTP mode.
	Traffic *haproxy.Options
}

// Group is a network endpoint group and the balancer that uses it.
type Group struct {
	GroupOptions
	cloud     *Cloud
	balancer  *haproxy.Balancer
	addr      netip.AddrPort
	endpoints map[netip.AddrPort]*endpoint
}

type endpoint struct {
	instance              *Instance
	healths               []string
	detachedAt, stoppedAt time.Time
}

// frontConfig answers 502 for a dead endpoint, as Google's proxy does, where HAProxy says 503.
const frontConfig = `global
  nbthread 1
defaults
  mode http
  retries 0
  timeout connect 2s
  timeout client 1m
  timeout server 1m
listen front
  bind fd@3
  http-response set-status 502 if { status 503 }
  server balancer %s
`

// AddGroup makes an empty group.
func (c *Cloud) AddGroup(options GroupOptions) *Group {
	c.t.Helper()
	if options.Lag == 0 {
		options.Lag = Lag
	}
	g := &Group{GroupOptions: options, cloud: c, endpoints: map[netip.AddrPort]*endpoint{}}
	if options.Traffic != nil {
		traffic := *options.Traffic
		traffic.Mode = haproxy.HTTP
		g.balancer = haproxy.Start(c.t, traffic)
		listener := haproxy.Listen(c.t, traffic.Host)
		g.addr = netip.MustParseAddrPort(listener.Addr().String())
		haproxy.StartConfig(c.t, fmt.Sprintf(frontConfig, g.balancer.Addr()), listener)
	}
	c.locked(func() { c.groups[g.Name] = g })
	return g
}

// Addr is where clients connect.
func (g *Group) Addr() netip.AddrPort { return g.addr }

// Status is the annotation cloud.google.com/neg-status of a Service whose port 80 is in the group.
func (g *Group) Status() string {
	zones, _ := json.Marshal(g.Zones)
	return fmt.Sprintf(`{"network_endpoint_groups":{"80":%q},"zones":%s}`, g.Name, zones)
}

// Attach adds an endpoint, which gets traffic once it passes a check. In a group without Traffic,
// the API reports the given healths.
func (g *Group) Attach(addr netip.AddrPort, on *Instance, healths ...string) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	g.endpoints[addr] = &endpoint{instance: on, healths: healths}
	if g.balancer != nil {
		g.balancer.Probe(addr)
		g.balancer.Add(addr)
	}
}

// Detach takes an endpoint off the list at once, and out of the balancer after the lag.
func (g *Group) Detach(addr netip.AddrPort) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	e := g.endpoints[addr]
	if e == nil || !e.detachedAt.IsZero() {
		return
	}
	e.detachedAt = time.Now()
	g.cloud.after(g.Lag, func() {
		g.cloud.mu.Lock()
		defer g.cloud.mu.Unlock()
		if e.stoppedAt = time.Now(); g.endpoints[addr] == e && g.balancer != nil {
			g.balancer.Remove(addr)
		}
	})
}

// Attached returns the endpoints that the API lists.
func (g *Group) Attached() map[netip.AddrPort]bool {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	attached := map[netip.AddrPort]bool{}
	for addr, e := range g.endpoints {
		if e.detachedAt.IsZero() {
			attached[addr] = true
		}
	}
	return attached
}

// Left says when an endpoint was detached, and when the balancer stopped sending to it. Zero is not yet.
func (g *Group) Left(addr netip.AddrPort) (detached, stopped time.Time) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	if e := g.endpoints[addr]; e != nil {
		return e.detachedAt, e.stoppedAt
	}
	return time.Time{}, time.Time{}
}

// Healthy reports whether an endpoint of a group with Traffic passes its checks.
func (g *Group) Healthy(addr netip.AddrPort) bool { return g.balancer.Healthy(addr) }

func (g *Group) healths(addr netip.AddrPort) []string {
	if g.balancer == nil {
		return g.endpoints[addr].healths
	}
	switch health := g.balancer.Health(addr); {
	case health.Failing():
		return []string{"UNHEALTHY"}
	case health.Verdict == haproxy.Passing:
		return []string{"HEALTHY"}
	}
	return []string{"UNKNOWN"}
}
