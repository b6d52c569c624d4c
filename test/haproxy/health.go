package haproxy

import (
	"net/netip"
	"strings"
	"time"
)

// Verdict is what the checks say about a server.
type Verdict int

// The verdicts. All after Passing are failures.
const (
	Unchecked Verdict = iota
	Passing
	Refused
	TimedOut
	WrongStatus
)

// Health is a verdict, and since when the server has been passing or failing.
type Health struct {
	Verdict Verdict
	Since   time.Time
}

// Failing reports whether the checks have marked the server down.
func (h Health) Failing() bool { return h.Verdict > Passing }

// Health returns what the checks last said. With NoCheck, every added server is Passing.
func (b *Balancer) Health(addr netip.AddrPort) Health {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.servers[addr]; s != nil {
		return s.health
	}
	return Health{}
}

// Healthy reports whether the server passes its checks.
func (b *Balancer) Healthy(addr netip.AddrPort) bool { return b.Health(addr).Verdict == Passing }

func (b *Balancer) startChecks(addr netip.AddrPort, s *server) {
	if b.options.Check == NoCheck {
		s.trusted, s.health = true, Health{Passing, time.Now()}
		return
	}
	s.trusted, s.health = false, Health{}
	s.checker = b.addServer("checks", addr, b.options.checkKeywords())
	b.order("enable health checks/%s; enable server checks/%[1]s", s.checker)
}

func (b *Balancer) followChecks(done <-chan struct{}) {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
			b.readChecks()
		}
	}
}

func (b *Balancer) readChecks() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	stats := b.process.Stats("checks")
	var fallen []*server
	for _, s := range b.servers {
		next := Health{verdictOf(stats[s.checker]), s.health.Since}
		if next.Verdict == Unchecked {
			continue
		}
		if s.health.Verdict == Unchecked || next.Failing() != s.health.Failing() {
			next.Since = time.Now()
			if next.Failing() && s.admitted && b.options.ResetUnhealthy {
				fallen = append(fallen, s)
			}
		}
		s.health = next
		s.trusted = s.trusted || next.Verdict == Passing
	}
	b.steer()
	for _, s := range fallen {
		b.cut(s)
	}
}

func verdictOf(stat map[string]string) Verdict {
	last := strings.TrimPrefix(stat["check_status"], "* ")
	switch {
	case !strings.HasPrefix(last, "L"):
		return Unchecked
	case strings.HasPrefix(stat["status"], "UP"):
		return Passing
	case strings.HasSuffix(last, "TOUT"):
		return TimedOut
	case last == "L7STS":
		return WrongStatus
	}
	return Refused
}

// steer tells HAProxy which servers get new traffic. It opens before it closes, to leave no gap.
func (b *Balancer) steer() {
	usable := map[*server]bool{}
	for _, s := range b.servers {
		if s.admitted && s.trusted && (!s.health.Failing() || time.Since(s.health.Since) < b.options.UnhealthyLag) {
			usable[s] = true
		}
	}
	if len(usable) == 0 && b.options.FailOpen {
		for _, s := range b.servers {
			if s.admitted {
				usable[s] = true
			}
		}
	}
	for s := range usable {
		b.setState(s, "ready")
	}
	for _, s := range b.servers {
		if !usable[s] && s.state == "ready" {
			b.setState(s, "drain")
		}
	}
}
