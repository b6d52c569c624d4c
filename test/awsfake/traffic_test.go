package awsfake_test

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/haproxy"
)

func onLoopback(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, awsfake.Start(t, awsfake.Options{}), awsfake.InstanceOptions{IP: netip.MustParseAddr("127.0.0.1")})
}

func (w *world) startEcho() (port uint16, stop func() error) {
	l := haproxy.Listen(w, "")
	w.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return uint16(l.Addr().(*net.TCPAddr).Port), l.Close
}

func echoes(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = conn.Write([]byte{1})
	_, err := conn.Read(make([]byte, 1))
	return err == nil
}

func serves(addr netip.AddrPort) bool {
	conn := must(net.Dial("tcp", addr.String()))
	defer conn.Close()
	return echoes(conn)
}

func (w *world) open(addr netip.AddrPort) net.Conn {
	conn := must(net.Dial("tcp", addr.String()))
	w.Cleanup(func() { conn.Close() })
	w.is(echoes(conn), true)
	return conn
}

func (w *world) eventually(holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatal("the condition never held")
		}
	}
}

func TestNewConnectionsEndAfterTheLag(t *testing.T) {
	w := onLoopback(t)
	port, _ := w.startEcho()
	const lag = 500 * time.Millisecond
	g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Port: port, Lag: lag, Traffic: &haproxy.Options{}})
	g.Seed(w.node.Target(0))
	conn, start := w.open(g.Addr()), time.Now()
	w.is(w.deregister(g, int32(port)), "ok")
	w.eventually(func() bool { return !serves(g.Addr()) })
	w.is(time.Since(start) >= lag, true)
	w.is(g.Health(w.node.Target(0)), awsfake.Draining)
	w.is(echoes(conn), true)
	w.is(w.register(g, int32(port)), "ok")
	w.is(serves(g.Addr()), true)
}

func TestTheTimerResetsByAttributeAndTheLagOutlivesIt(t *testing.T) {
	w := onLoopback(t)
	port, _ := w.startEcho()
	for reset, survives := range map[string]bool{"false": true, "true": false} {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{
			Port: port, Lag: time.Hour, Delay: 50 * time.Millisecond, Traffic: &haproxy.Options{},
			Attributes: map[string]string{awsfake.ResetAfterDelay: reset},
		})
		g.Seed(w.node.Target(0))
		conn := w.open(g.Addr())
		g.Deregister(w.node.Target(0))
		w.eventually(func() bool { return g.Health(w.node.Target(0)) == awsfake.NotRegistered })
		w.is(echoes(conn), survives)
		w.is(serves(g.Addr()), true)
	}
}

func TestAFailedCheckOnAnotherPortResetsByAttribute(t *testing.T) {
	w := onLoopback(t)
	port, _ := w.startEcho()
	for reset, want := range map[string]awsfake.Health{"true": awsfake.FailedChecks, "false": awsfake.UnhealthyDraining} {
		checkPort, failChecks := w.startEcho()
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{
			Port: port, CheckPort: checkPort, Traffic: &haproxy.Options{Check: haproxy.TCPCheck, CheckInterval: 30 * time.Millisecond},
			Attributes: map[string]string{awsfake.ResetUnhealthy: reset, awsfake.UnhealthyDrainingInterval: "300"},
		})
		g.Register(w.node.Target(0))
		w.eventually(func() bool { return g.Health(w.node.Target(0)) == awsfake.Healthy })
		conn := w.open(g.Addr())
		w.is(failChecks(), nil)
		w.eventually(func() bool { return w.health(g)[int32(port)] == want })
		w.is(echoes(conn), reset == "false")
		w.is(serves(g.Addr()), true) // it fails open
	}
}

func TestAnEmptyZoneFailsWithoutCrossZone(t *testing.T) {
	w := onLoopback(t)
	port, _ := w.startEcho()
	for _, crossZone := range []string{"use_load_balancer_configuration", "true"} {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{
			Port: port, Traffic: &haproxy.Options{}, ZoneAddrs: true, Attributes: map[string]string{awsfake.CrossZone: crossZone},
		})
		g.Seed(w.node.Target(0))
		w.is(serves(g.ZoneAddr("us-east-1a")), true)
		w.is(serves(g.ZoneAddr("us-east-1b")), crossZone == "true")
	}
}

func TestClassicCutsEveryListenerUnlessDraining(t *testing.T) {
	w := onLoopback(t)
	first, _ := w.startEcho()
	second, _ := w.startEcho()
	for _, draining := range []bool{false, true} {
		b := w.cloud.AddClassic(awsfake.ClassicOptions{
			Draining: draining, Traffic: &haproxy.Options{}, Listeners: []awsfake.Listener{{InstancePort: first}, {InstancePort: second}},
		})
		b.Seed(w.node)
		conns := []net.Conn{w.open(b.Addr(0)), w.open(b.Addr(1))}
		w.is(w.leaveClassic(b, w.node.ID), "ok")
		w.is(serves(b.Addr(1)), false)
		for _, conn := range conns {
			w.is(echoes(conn), draining)
			w.is(w.classicHealth(b) == awsfake.ClassicDraining, draining)
			conn.Close()
		}
		w.eventually(func() bool { return w.classicHealth(b) == awsfake.ClassicNotRegistered })
	}
}
