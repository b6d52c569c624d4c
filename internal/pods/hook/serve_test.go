package hook

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener that works on the fake clock.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (w *world) listen() pipes {
	p := pipes{make(chan net.Conn), make(chan struct{})}
	go (&Server{Start: func(context.Context) *Hooks { return w.Hooks }}).Serve(w.t.Context(), p)
	return p
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) Close() error   { close(p.closed); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipes) send(request string) net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	go func() { _, _ = io.WriteString(client, request) }()
	return client
}

func (p pipes) exchange(request string) <-chan answer {
	began, answered := time.Now(), make(chan answer, 1)
	conn := p.send(request)
	defer conn.Close()
	status := "closed"
	if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
		status = response.Status
		_ = response.Body.Close()
	}
	answered <- answer{time.Since(began), status}
	return answered
}

const fromKubelet = "GET /web HTTP/1.1\r\nHost: 127.0.0.1:10288\r\nUser-Agent: kube-lifecycle/1.34\r\n\r\n"

func TestServing(t *testing.T) {
	for name, c := range map[string]struct {
		request, status string
		after           time.Duration
	}{
		"kubelet":         {fromKubelet, "200", 45 * second},
		"an unknown path": {strings.Replace(fromKubelet, "/web", "/wbe", 1), "404", 0},
		"a POST":          {strings.Replace(fromKubelet, "GET", "POST", 1), "400", 0},
		"a body":          {strings.Replace(fromKubelet, "\r\n\r\n", "\r\nContent-Length: 2\r\n\r\nhi", 1), "400", 0},
		"a long header":   {strings.Replace(fromKubelet, "kube-", strings.Repeat("k", 20<<10), 1), "400", 0},
		"silence":         {"", "400", readTimeout},
	} {
		inWorld(t, name, func(w *world) {
			w.run("a", busyGap, 40*second, 0)
			w.remove("a", time.Hour)
			w.want(w.listen().exchange(c.request), c.after, c.status)
			time.Sleep(time.Minute)
		})
	}
	inWorld(t, "one connection too many", func(w *world) {
		w.run("a", busyGap, 40*second, 0)
		w.remove("a", time.Hour)
		p := w.listen()
		first := p.send(fromKubelet)
		for range maxConnections - 1 {
			defer p.send(fromKubelet).Close()
		}
		w.want(p.exchange(fromKubelet), 0, "closed")
		_ = first.Close()
		synctest.Wait()
		w.want(p.exchange(fromKubelet), 45*second, "200")
	})
}

func TestTheWatchOfThePodsEndsWhenNoRequestComes(t *testing.T) {
	inWorld(t, "and starts again", func(w *world) {
		w.run("a", 0, 0, 0)
		watches := make(chan context.Context, 9)
		p := pipes{make(chan net.Conn), make(chan struct{})}
		go (&Server{Start: func(ctx context.Context) *Hooks {
			watches <- ctx
			return w.Hooks
		}}).Serve(w.t.Context(), p)
		for range 2 {
			w.want(p.exchange(fromKubelet), second, "200")
			w.want(p.exchange(fromKubelet), second, "200")
			time.Sleep(restAfter + second)
			if watch := <-watches; watch.Err() == nil || len(watches) > 0 {
				w.t.Error("want one watch for both requests, and its end")
			}
		}
	})
}
