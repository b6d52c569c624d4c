package awsfake

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

// Target is an instance ID or an IP address, and a port. Port 0 means the group's own.
type Target struct {
	ID   string
	Port uint16
	Zone string // of an IP address; default: that of the instance with this IP, else the region's zone a
}

type targetKey struct {
	id   string
	port uint16
}

// member is one registration. Its API state and its traffic run on separate clocks.
type member struct {
	Target
	serial
	instance      *Instance // nil for an IP target
	ip            netip.Addr
	readyAt       time.Time
	seeded        bool
	draining      bool
	gone          bool // from the API; traffic may still flow
	stopped       bool // no new traffic
	forced        Health
	forcedClassic InstanceHealth
	onGone        []func()
}

// plane is one HAProxy that carries a pool's traffic.
type plane struct {
	*haproxy.Balancer
	zone string // if set, it takes only this zone's targets
	port uint16 // if set, it replaces the targets' port
}

// pool is what a target group and a classic balancer share: members that come and go slowly.
type pool struct {
	cloud   *Cloud
	lag     time.Duration
	planes  []plane
	members map[targetKey]*member
}

func (p *pool) find(t Target) *member {
	if m := p.members[targetKey{t.ID, t.Port}]; m != nil && !m.gone {
		return m
	}
	return nil
}

func (p *pool) mustFind(t Target) *member {
	m := p.find(t)
	if m == nil {
		p.cloud.t.Errorf("awsfake: %v is not registered", t)
	}
	return m
}

func (p *pool) listed() []*member {
	all := slices.SortedFunc(maps.Values(p.members), func(a, b *member) int { return cmp.Compare(a.serial, b.serial) })
	return where(all, func(m *member) bool { return !m.gone })
}

// register adds t, which gets traffic after initial. A seeded target is trusted without a first check.
func (p *pool) register(t Target, initial time.Duration, seeded bool) {
	old := p.find(t)
	if old != nil && !old.draining {
		return
	}
	c := p.cloud
	m := &member{Target: t, serial: serial(c.next()), instance: c.instances[t.ID], readyAt: time.Now().Add(initial), seeded: seeded}
	if m.instance != nil {
		m.ip, m.Zone = m.instance.IP, m.instance.Zone
	} else {
		m.ip, _ = netip.ParseAddr(t.ID)
		if host := c.instanceAt[m.ip]; host != nil {
			m.Zone = cmp.Or(m.Zone, host.Zone)
		}
		m.Zone = cmp.Or(m.Zone, c.Region()+"a")
	}
	if len(p.planes) > 0 && !m.ip.IsValid() {
		c.t.Errorf("awsfake: %s needs an IP to get traffic", t.ID)
		return
	}
	p.members[targetKey{t.ID, t.Port}] = m
	if old != nil {
		old.leave()
	}
	if !seeded {
		p.steer(m, (*haproxy.Balancer).Probe)
	}
	p.later(m, initial, func() {
		if !m.draining {
			p.steer(m, (*haproxy.Balancer).Add)
		}
	})
}

// startDraining begins a deregistration and reports whether there was one to begin. The caller ends it with finish.
func (p *pool) startDraining(m *member) bool {
	if m == nil || m.draining {
		return false
	}
	m.draining = true
	p.later(m, p.lag, func() {
		m.stopped = true
		p.steer(m, (*haproxy.Balancer).Stop)
		p.forget(m)
	})
	return true
}

func (p *pool) finish(m *member, cut bool) {
	if m.gone {
		return
	}
	if cut {
		p.steer(m, (*haproxy.Balancer).Cut)
	}
	m.leave()
	p.forget(m)
}

func (m *member) leave() {
	m.gone = true
	for _, f := range m.onGone {
		f()
	}
}

func (p *pool) forget(m *member) {
	if m.gone && m.stopped {
		p.steer(m, (*haproxy.Balancer).Remove)
		delete(p.members, targetKey{m.ID, m.Port})
	}
}

// later runs f after d, unless the target has been registered anew or forgotten by then.
func (p *pool) later(m *member, d time.Duration, f func()) {
	p.cloud.after(d, func() {
		if p.members[targetKey{m.ID, m.Port}] == m {
			f()
		}
	})
}

func (p *pool) steer(m *member, change func(*haproxy.Balancer, netip.AddrPort)) {
	for _, pl := range p.planes {
		if pl.zone == "" || pl.zone == m.Zone {
			change(pl.Balancer, pl.address(m))
		}
	}
}

func (pl plane) address(m *member) netip.AddrPort {
	return netip.AddrPortFrom(m.ip, cmp.Or(pl.port, m.Port))
}

// checked is what the real checks say. Without a HAProxy, every member passes.
func (p *pool) checked(m *member) haproxy.Health {
	if len(p.planes) > 0 {
		if h := p.planes[0].Health(p.planes[0].address(m)); h.Verdict != haproxy.Unchecked || !m.seeded {
			return h
		}
	}
	return haproxy.Health{Verdict: haproxy.Passing}
}

func (p *pool) removeAll() {
	for _, m := range p.members {
		m.stopped = true
		p.finish(m, true)
		p.forget(m)
	}
}

func (c *Cloud) startHAProxy(o haproxy.Options) *haproxy.Balancer {
	o.Host = cmp.Or(o.Host, c.options.Host)
	return haproxy.Start(c.t, o)
}
