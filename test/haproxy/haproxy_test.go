package haproxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

type backend struct {
	*httptest.Server
	addr                netip.AddrPort
	sick                atomic.Bool
	opened, open, asked atomic.Int32
}

func startBackend(t *testing.T, name string) *backend {
	b := &backend{}
	b.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz":
			if b.asked.Add(1); b.sick.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		case "/break":
			panic(http.ErrAbortHandler)
		case "/hang":
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, name)
		}
	}))
	b.Config.ConnState = func(_ net.Conn, s http.ConnState) {
		switch s {
		case http.StateNew:
			b.opened.Add(1)
			b.open.Add(1)
		case http.StateClosed:
			b.open.Add(-1)
		}
	}
	b.Start()
	t.Cleanup(b.Close)
	b.addr = netip.MustParseAddrPort(b.Listener.Addr().String())
	return b
}

func dial(t *testing.T, addr fmt.Stringer) net.Conn {
	conn, err := net.Dial("tcp", addr.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// ask returns the body of a 200, any other status, or "failed".
func ask(conn net.Conn, path string) string {
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "failed"
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	return string(body)
}

// sample counts the answers to four requests on new connections.
func sample(t *testing.T, lb *haproxy.Balancer) string {
	counts := map[string]int{}
	for range 4 {
		conn := dial(t, lb.Addr())
		counts[ask(conn, "/")]++
		conn.Close()
	}
	return strings.Trim(strings.TrimPrefix(fmt.Sprint(counts), "map"), "[]")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func TestStopKeepsConnectionsAndCutEndsThem(t *testing.T) {
	a, b := startBackend(t, "a"), startBackend(t, "b")
	lb := haproxy.Start(t, haproxy.Options{})
	equal(t, sample(t, lb), "failed:4")
	lb.Add(a.addr)
	open := dial(t, lb.Addr())
	equal(t, ask(open, "/"), "a")
	lb.Add(b.addr)
	equal(t, sample(t, lb), "a:2 b:2")
	for _, leave := range []func(netip.AddrPort){lb.Stop, lb.Remove} {
		leave(a.addr)
		equal(t, sample(t, lb), "b:4")
		equal(t, ask(open, "/"), "a")
	}
	eventually(t, "one connection in use", func() bool { return lb.InUse(a.addr) == 1 })
	lb.Cut(a.addr)
	equal(t, ask(open, "/"), "failed")
	lb.Add(a.addr)
	equal(t, sample(t, lb), "a:2 b:2")
}

func TestADeadServerIsNotHidden(t *testing.T) {
	for mode, want := range map[haproxy.Mode]string{haproxy.TCP: "a:2 failed:2", haproxy.HTTP: "503:2 a:2"} {
		a, dead := startBackend(t, "a"), startBackend(t, "dead")
		lb := haproxy.Start(t, haproxy.Options{Mode: mode})
		dead.Close()
		lb.Add(a.addr)
		lb.Add(dead.addr)
		equal(t, sample(t, lb), want)
	}
}

func TestHTTPPoolsConnections(t *testing.T) {
	a := startBackend(t, "a")
	lb := haproxy.Start(t, haproxy.Options{Mode: haproxy.HTTP})
	lb.Add(a.addr)
	equal(t, sample(t, lb), "a:4")
	lb.Stop(a.addr)
	equal(t, sample(t, lb), "503:4")
	lb.Add(a.addr)
	equal(t, sample(t, lb), "a:4")
	equal(t, a.opened.Load(), 1)
	lb.Cut(a.addr)
	eventually(t, "an empty pool", func() bool { return a.open.Load() == 0 })
	equal(t, sample(t, lb), "a:4")
}

func TestHTTPReportsBrokenAndSlowServers(t *testing.T) {
	a := startBackend(t, "a")
	lb := haproxy.Start(t, haproxy.Options{Mode: haproxy.HTTP, IdleTimeout: time.Second})
	lb.Add(a.addr)
	equal(t, ask(dial(t, lb.Addr()), "/break"), "502")
	equal(t, ask(dial(t, lb.Addr()), "/hang"), "504")
}

func TestFailedChecks(t *testing.T) {
	for _, c := range []struct {
		options                haproxy.Options
		open, oneSick, allSick string
	}{
		{haproxy.Options{}, "a", "b:4", "failed:4"},
		{haproxy.Options{FailOpen: true, ResetUnhealthy: true}, "failed", "b:4", "a:2 b:2"},
		{haproxy.Options{UnhealthyLag: time.Hour}, "a", "a:2 b:2", "a:2 b:2"},
	} {
		a, b := startBackend(t, "a"), startBackend(t, "b")
		c.options.Check, c.options.CheckInterval = "/healthz", 30*time.Millisecond
		lb := haproxy.Start(t, c.options)
		lb.Add(a.addr)
		open := dial(t, lb.Addr())
		equal(t, ask(open, "/"), "a")
		lb.Add(b.addr)
		a.sick.Store(true)
		eventually(t, "a fail", func() bool { return lb.Health(a.addr).Verdict == haproxy.WrongStatus })
		equal(t, ask(open, "/"), c.open)
		equal(t, sample(t, lb), c.oneSick)
		b.sick.Store(true)
		eventually(t, "b fail", func() bool { return lb.Health(b.addr).Failing() })
		equal(t, sample(t, lb), c.allSick)
		a.sick.Store(false)
		eventually(t, "a recover", func() bool { return lb.Healthy(a.addr) })
	}
}

func TestChecksAfterRemoval(t *testing.T) {
	for _, goOn := range []bool{false, true} {
		a, clock := startBackend(t, "a"), startBackend(t, "clock")
		lb := haproxy.Start(t, haproxy.Options{Check: "/healthz", CheckInterval: 20 * time.Millisecond, CheckAfterRemoval: goOn})
		lb.Probe(clock.addr)
		lb.Add(a.addr)
		eventually(t, "a pass", func() bool { return lb.Healthy(a.addr) })
		equal(t, sample(t, lb), "a:4")
		lb.Remove(a.addr)
		before, start := a.asked.Load(), clock.asked.Load()
		eventually(t, "ten more rounds", func() bool { return clock.asked.Load() > start+10 })
		equal(t, a.asked.Load() > before+2, goOn)
	}
}

func TestReloadForgetsState(t *testing.T) {
	a, l := startBackend(t, "a"), haproxy.Listen(t, "")
	p := haproxy.StartConfig(t, "listen web\n  bind fd@3\n  server a "+a.addr.String(), l)
	open := dial(t, l.Addr())
	equal(t, ask(open, "/"), "a")
	equal(t, p.Command("set server web/b state drain"), "No such server.")
	equal(t, p.Command("set server web/a state drain"), "")
	equal(t, ask(dial(t, l.Addr()), "/"), "failed")
	p.Reload()
	equal(t, ask(dial(t, l.Addr()), "/"), "a")
	equal(t, ask(open, "/"), "a")
}
