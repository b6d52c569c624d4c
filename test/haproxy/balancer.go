package haproxy

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Balancer is a HAProxy with one frontend, whose servers the test adds and removes.
// It never retries, so every failure reaches the client. It is safe for concurrent use.
type Balancer struct {
	process *Process
	addr    netip.AddrPort

	mu      sync.Mutex
	options Options
	servers map[netip.AddrPort]*server
	serial  int
	closed  bool
}

type server struct {
	name     string // in the traffic backend
	checker  string // in the checks backend; empty while unchecked
	state    string // as last told to HAProxy
	admitted bool   // between Add and Stop
	trusted  bool   // has had traffic without a check, or has passed one
	health   Health
}

// Start runs a Balancer with no servers until the test ends.
func Start(t testing.TB, o Options) *Balancer {
	t.Helper()
	o = o.WithDefaults()
	if o.Check != NoCheck && o.Check != TCPCheck && !strings.HasPrefix(string(o.Check), "/") {
		t.Fatalf("haproxy: check %q is not NoCheck, TCPCheck or a path", o.Check)
	}
	l := Listen(t, o.Host)
	b := &Balancer{addr: netip.MustParseAddrPort(l.Addr().String()), options: o, servers: map[netip.AddrPort]*server{}}
	b.process = StartConfig(t, o.config(), l)
	done := make(chan struct{})
	if o.Check != NoCheck {
		go b.followChecks(done)
	}
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.closed = true
		close(done)
	})
	return b
}

// Addr is where clients connect.
func (b *Balancer) Addr() netip.AddrPort { return b.addr }

// Add gives a server traffic from now on, for as long as its checks do not fail.
func (b *Balancer) Add(addr netip.AddrPort) {
	b.change(addr, func(s *server) {
		if s.checker == "" {
			b.startChecks(addr, s)
			s.trusted = true
		}
		s.admitted = true
	})
}

// Probe starts a server's checks but gives it no traffic. After a later Add, traffic waits for a passed check.
func (b *Balancer) Probe(addr netip.AddrPort) {
	b.change(addr, func(s *server) {
		if s.checker == "" {
			b.startChecks(addr, s)
		}
	})
}

// Stop ends new traffic to a server. Open connections, pooled ones and checks go on.
func (b *Balancer) Stop(addr netip.AddrPort) {
	b.change(addr, func(s *server) { s.admitted = false })
}

// Cut ends a server's open and pooled connections at once, without stopping new ones.
// The client sees a FIN, where an NLB would send a reset.
func (b *Balancer) Cut(addr netip.AddrPort) { b.change(addr, b.cut) }

// Remove is Stop, and also ends the server's checks and its idle pooled connections.
// Connections in use go on until Cut.
func (b *Balancer) Remove(addr netip.AddrPort) {
	b.change(addr, func(s *server) {
		s.admitted = false
		b.setState(s, "maint")
		if s.checker != "" && !b.options.CheckAfterRemoval {
			b.order("set server checks/%s state maint", s.checker)
			s.checker = ""
		}
		if s.checker == "" {
			s.health = Health{}
		}
	})
}

// InUse counts a server's open connections in TCP mode, and its running requests in HTTP mode.
func (b *Balancer) InUse(addr netip.AddrPort) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.servers[addr]
	if s == nil || b.closed {
		return 0
	}
	n, _ := strconv.Atoi(b.process.Stats("traffic")[s.name]["scur"])
	return n
}

func (b *Balancer) change(addr netip.AddrPort, apply func(*server)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	s := b.servers[addr]
	if s == nil {
		s = &server{name: b.addServer("traffic", addr, b.options.poolKeywords()), state: "maint"}
		b.servers[addr] = s
	}
	apply(s)
	b.steer()
}

func (b *Balancer) cut(s *server) {
	b.order("shutdown sessions server traffic/%s", s.name)
	if b.options.Mode == HTTP && s.state != "maint" {
		// Only maintenance empties the pool.
		b.order("set server traffic/%s state maint; set server traffic/%[1]s state %s", s.name, s.state)
	}
}

func (b *Balancer) addServer(backend string, addr netip.AddrPort, keywords string) (name string) {
	b.serial++
	name = fmt.Sprintf("s%d", b.serial)
	b.order("add server %s/%s %s %s", backend, name, addr, keywords)
	return name
}

func (b *Balancer) setState(s *server, state string) {
	if s.state != state {
		s.state = state
		b.order("set server traffic/%s state %s", s.name, state)
	}
}

// order runs a command that must succeed.
func (b *Balancer) order(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if answer := b.process.Command(line); answer != "" && !strings.HasSuffix(answer, "New server registered.") {
		b.process.t.Errorf("haproxy: %s: %s", line, answer)
	}
}
