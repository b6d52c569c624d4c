package awsfake

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

// Listener is one port of a classic balancer.
type Listener struct {
	Port         uint16 // as the API shows it; default InstancePort
	InstancePort uint16
	Protocol     string // "TCP" (default) or "HTTP"
}

// ClassicOptions describe a Classic. As in Kubernetes, draining and cross-zone are off by default.
type ClassicOptions struct {
	Name      string     // default: a new one
	Listeners []Listener // default: TCP port 80
	CheckPort uint16     // default: Traffic's, else the first listener's instance port
	VPC       string     // default DefaultVPC
	Zones     []string   // default: the region's zones a, b and c
	CrossZone bool
	Tags      map[string]string

	Draining        bool          // without it, deregistration cuts connections at once
	DrainingTimeout time.Duration // default 300 s; draining ends sooner once nothing is in use
	BusyFor         time.Duration // draining lasts at least this long, or until the timeout
	Lag             time.Duration // how long new connections still come after deregistration
	Initial         time.Duration // how long a registered instance stays OutOfService

	// Traffic starts a HAProxy for each listener. Its Mode follows from the listener.
	Traffic *haproxy.Options
}

// Classic is a Classic Load Balancer. Its options are read-only.
type Classic struct {
	ClassicOptions
	ARN string
	serial
	pool
}

// InstanceHealth is an instance's entry in DescribeInstanceHealth.
type InstanceHealth struct{ State, ReasonCode, Description string }

// The entries that a classic balancer gives.
var (
	InService            = InstanceHealth{"InService", "N/A", "N/A"}
	ClassicDraining      = InstanceHealth{"InService", "N/A", "Instance deregistration currently in progress."}
	ClassicNotRegistered = InstanceHealth{"OutOfService", "N/A", "Instance is not currently registered with the LoadBalancer."}
	ClassicRegistering   = InstanceHealth{"OutOfService", "ELB", "Instance registration is still in progress."}
	ClassicStopped       = InstanceHealth{"OutOfService", "Instance", "Instance is in stopped state."}
	ClassicUnhealthy     = InstanceHealth{"OutOfService", "Instance", "Instance has failed at least the UnhealthyThreshold number of health checks consecutively."}
	ClassicUnknown       = InstanceHealth{"Unknown", "ELB", "A transient error occurred. Please try again later."}
)

// AddClassic makes an empty classic balancer.
func (c *Cloud) AddClassic(o ClassicOptions) *Classic {
	c.t.Helper()
	o.VPC, o.Zones = cmp.Or(o.VPC, DefaultVPC), c.zonesOrDefault(o.Zones)
	o.DrainingTimeout = cmp.Or(o.DrainingTimeout, 300*time.Second)
	if o.Listeners = slices.Clone(o.Listeners); len(o.Listeners) == 0 {
		o.Listeners = []Listener{{InstancePort: 80}}
	}
	if o.Traffic != nil {
		o.CheckPort = cmp.Or(o.CheckPort, o.Traffic.CheckPort)
	}
	o.CheckPort = cmp.Or(o.CheckPort, o.Listeners[0].InstancePort)
	b := &Classic{ClassicOptions: o, pool: pool{cloud: c, lag: o.Lag, members: map[targetKey]*member{}}}
	for n, l := range o.Listeners {
		b.Listeners[n] = Listener{cmp.Or(l.Port, l.InstancePort), l.InstancePort, cmp.Or(l.Protocol, "TCP")}
		if o.Traffic != nil {
			traffic := *o.Traffic
			traffic.Mode, traffic.CheckPort = haproxy.TCP, o.CheckPort
			if l.Protocol == "HTTP" {
				traffic.Mode = haproxy.HTTP
			}
			b.planes = append(b.planes, plane{Balancer: c.startHAProxy(traffic), port: l.InstancePort})
		}
	}
	defer c.lock()()
	b.serial = serial(c.next())
	b.Name = cmp.Or(b.Name, fmt.Sprintf("classic-%d", b.serial))
	b.ARN = c.arn("elasticloadbalancing", Account, "loadbalancer/"+b.Name)
	c.classics = append(c.classics, b)
	return b
}

// Addr is where clients reach Listeners[listener], if the balancer has Traffic.
func (b *Classic) Addr(listener int) netip.AddrPort { return b.planes[listener].Addr() }

// Seed adds instances that have long been serving.
func (b *Classic) Seed(instances ...*Instance) {
	defer b.cloud.lock()()
	for _, i := range instances {
		b.register(Target{ID: i.ID}, 0, true)
	}
}

// Register adds instances as a controller does: unrecorded and unthrottled.
func (b *Classic) Register(instances ...*Instance) {
	defer b.cloud.lock()()
	for _, i := range instances {
		b.register(Target{ID: i.ID}, b.Initial, false)
	}
}

// Deregister removes instances as a controller does: unrecorded and unthrottled.
func (b *Classic) Deregister(instances ...*Instance) {
	defer b.cloud.lock()()
	for _, i := range instances {
		b.drain(b.find(Target{ID: i.ID}))
	}
}

// Health is what DescribeInstanceHealth says about an instance now.
func (b *Classic) Health(i *Instance) InstanceHealth {
	defer b.cloud.lock()()
	return b.health(i.ID)
}

// SetHealth makes the API report h for a registered instance until it is deregistered.
// It does not steer traffic. The zero value lifts it.
func (b *Classic) SetHealth(i *Instance, h InstanceHealth) {
	defer b.cloud.lock()()
	if m := b.mustFind(Target{ID: i.ID}); m != nil {
		m.forcedClassic = h
	}
}

// Delete makes the balancer vanish, and cuts its connections.
func (b *Classic) Delete() {
	c := b.cloud
	defer c.lock()()
	c.classics = slices.DeleteFunc(c.classics, func(other *Classic) bool { return other == b })
	b.removeAll()
}

func (b *Classic) health(id string) InstanceHealth {
	m := b.find(Target{ID: id})
	switch {
	case m == nil:
		return ClassicNotRegistered
	case m.draining:
		return ClassicDraining
	case m.forcedClassic != InstanceHealth{}:
		return m.forcedClassic
	case m.instance.stopped:
		return ClassicStopped
	case time.Now().Before(m.readyAt) || b.checked(m).Verdict == haproxy.Unchecked:
		return ClassicRegistering
	case b.checked(m).Failing():
		return ClassicUnhealthy
	}
	return InService
}

func (b *Classic) drain(m *member) {
	if !b.startDraining(m) {
		return
	}
	if !b.Draining {
		b.finish(m, true)
		return
	}
	b.later(m, b.DrainingTimeout, func() { b.finish(m, true) })
	b.later(m, max(b.Lag, b.BusyFor), func() { b.finishWhenIdle(m) })
}

func (b *Classic) finishWhenIdle(m *member) {
	if m.gone {
		return
	}
	// Stop comes first, or a connection could open between the count and the end.
	b.steer(m, (*haproxy.Balancer).Stop)
	if slices.ContainsFunc(b.planes, func(pl plane) bool { return pl.InUse(pl.address(m)) > 0 }) {
		b.later(m, 100*time.Millisecond, func() { b.finishWhenIdle(m) })
		return
	}
	b.finish(m, false)
}
