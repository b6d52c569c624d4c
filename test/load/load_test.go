package load

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const okResponse = "HTTP/1.1 200 OK\r\nX-Pod: web-1\r\nX-Node: n1\r\nContent-Length: 2\r\n\r\nok"

// A script answers the nth request of a connection, counting from 1.
type script func(c *net.TCPConn, nth int, r *http.Request)

type peer struct {
	addr            string
	conns, requests atomic.Int64
}

func serve(t *testing.T, respond script) *peer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	p := &peer{addr: listener.Addr().String()}
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			p.conns.Add(1)
			go func() {
				defer c.Close()
				for nth, reader := 1, bufio.NewReader(c); ; nth++ {
					r, err := http.ReadRequest(reader)
					if err != nil {
						return
					}
					p.requests.Add(1)
					respond(c.(*net.TCPConn), nth, r)
				}
			}()
		}
	}()
	return p
}

func succeed(c *net.TCPConn, _ int, _ *http.Request) { fmt.Fprint(c, okResponse) }

func reset(c *net.TCPConn) {
	_ = c.SetLinger(0)
	c.Close()
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// byHand makes a generator with no schedule, whose requests the test sends one by one.
func byHand(t *testing.T, opts Options) *Generator {
	opts.Timeout = 10 * time.Second
	g := &Generator{opts: opts, pool: pool{maxAge: opts.MaxAge}}
	t.Cleanup(g.pool.close)
	return g
}

func TestScheduleGoesOnWithoutAnswersAndStopWaitsForThem(t *testing.T) {
	release := make(chan struct{})
	var slow atomic.Int64
	p := serve(t, func(c *net.TCPConn, _ int, r *http.Request) {
		if r.URL.RawQuery == "sleep=2s" {
			slow.Add(1)
		}
		<-release
		fmt.Fprint(c, okResponse)
	})
	began := time.Now()
	g := Start(Options{Addr: p.addr, Rate: 500, Timeout: time.Minute})
	waitFor(t, "30 requests", func() bool { return p.requests.Load() >= 30 })
	if counts := g.Counts(); counts.Sent < 30 || counts.OK+counts.Failed != 0 {
		t.Errorf("before any answer the counts are %+v", counts)
	}
	time.AfterFunc(20*time.Millisecond, func() { close(release) })
	result := g.Stop()

	if result.Failed != 0 || int64(result.Sent) != p.conns.Load() || g.Counts() != (Counts{Sent: result.Sent, OK: result.Sent}) {
		t.Errorf("%s over %d connections, with counts %+v", result, p.conns.Load(), g.Counts())
	}
	if want := int64(result.Sent / 10); slow.Load() != want && slow.Load() != want+1 {
		t.Errorf("%d requests were slow, want %d, or one more in the last round", slow.Load(), want)
	}
	for i, r := range result.Requests {
		if r.Pod != "web-1" || r.Node != "n1" || r.Start.Sub(began) < time.Duration(i)*2*time.Millisecond-time.Microsecond {
			t.Fatalf("request %d is early or has the wrong server: %+v", i, r)
		}
	}
}

func TestFailuresAreGroupedByCause(t *testing.T) {
	for name, test := range map[string]struct {
		want    Cause
		respond func(*net.TCPConn)
	}{
		"reset":      {Reset, reset},
		"close":      {Closed, func(c *net.TCPConn) { c.Close() }},
		"short body": {Closed, func(c *net.TCPConn) { fmt.Fprint(c, strings.TrimSuffix(okResponse, "k")); c.Close() }},
		"silence":    {Timeout, func(c *net.TCPConn) { _, _ = io.Copy(io.Discard, c) }},
		"503":        {"status 503", func(c *net.TCPConn) { fmt.Fprint(c, "HTTP/1.1 503 No\r\n\r\n") }},
		"not HTTP":   {Other, func(c *net.TCPConn) { fmt.Fprint(c, "hello\r\n") }},
	} {
		t.Run(name, func(t *testing.T) {
			opts := Options{Addr: serve(t, func(c *net.TCPConn, _ int, _ *http.Request) { test.respond(c) }).addr}
			if test.want == Timeout {
				opts.Timeout = 50 * time.Millisecond
			}
			result := Start(opts).Stop()
			if result.Failed == 0 || len(result.Failures[test.want]) != result.Sent || !strings.Contains(result.String(), string(test.want)) {
				t.Errorf("%s, want all %s", result, test.want)
			}
		})
	}
}

func TestClosedPortIsRefused(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	if result := Start(Options{Addr: listener.Addr().String()}).Stop(); len(result.Failures[Refused]) == 0 {
		t.Error(result)
	}
}

func TestFailureOnReusedConnectionIsNotRetried(t *testing.T) {
	p := serve(t, func(c *net.TCPConn, nth int, _ *http.Request) {
		if nth == 1 {
			fmt.Fprint(c, okResponse)
		} else {
			c.Close()
		}
	})
	g := byHand(t, Options{Addr: p.addr, KeepAlive: true})
	first, second := g.send(false), g.send(false)
	if !first.OK() || !second.Reused || second.Cause != Closed || p.requests.Load() != 2 {
		t.Errorf("the server saw %d requests: %+v, then %+v", p.requests.Load(), first, second)
	}
}

func TestConnectionThatEndedWhileIdleIsDropped(t *testing.T) {
	for name, end := range map[string]func(*net.TCPConn){"reset": reset, "close": func(c *net.TCPConn) { c.Close() }} {
		t.Run(name, func(t *testing.T) {
			served := make(chan *net.TCPConn, 2)
			p := serve(t, func(c *net.TCPConn, _ int, _ *http.Request) { fmt.Fprint(c, okResponse); served <- c })
			g := byHand(t, Options{Addr: p.addr, KeepAlive: true})
			g.send(false)
			end(<-served)
			waitFor(t, "the end to arrive", func() bool { return !g.pool.idle[0].quiet() })
			if r := g.send(false); !r.OK() || r.Reused {
				t.Errorf("got %+v, want success on a new connection", r)
			}
		})
	}
}

func TestMaxAgeLimitsReuse(t *testing.T) {
	for maxAge, want := range map[time.Duration]bool{0: true, time.Hour: true, time.Nanosecond: false} {
		g := byHand(t, Options{Addr: serve(t, succeed).addr, KeepAlive: true, MaxAge: maxAge})
		g.send(false)
		if r := g.send(false); !r.OK() || r.Reused != want {
			t.Errorf("with MaxAge %s got %+v, want Reused %t", maxAge, r, want)
		}
	}
}

func TestSlowRequestsFallOnEveryNode(t *testing.T) {
	for nodes := 1; nodes <= 5; nodes++ {
		slow := make([]int, nodes)
		for request := range 600 * nodes {
			if isSlow(request, 10) {
				slow[request%nodes]++
			}
		}
		for node, got := range slow {
			if got < 45 || got > 75 {
				t.Errorf("node %d of %d gets %d slow requests in 600", node, nodes, got)
			}
		}
	}
}
