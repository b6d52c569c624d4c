package load

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"
)

func TestEveryKindOfClientReportsItsLosses(t *testing.T) {
	once := func(opts Options) func(string) (*Held, error) {
		return func(addr string) (*Held, error) {
			opts.Addr, opts.Rate = addr, 0.001
			Start(opts).Stop()
			return nil, nil
		}
	}
	busy := func(interval time.Duration) func(string) (*Held, error) {
		return func(addr string) (*Held, error) { return Busy(addr, interval) }
	}
	idle := func(addr string) (*Held, error) {
		clients, err := Idle(addr, 1)
		if err != nil {
			return nil, err
		}
		return clients[0], nil
	}
	unanswered := func(c *net.TCPConn, _ int, _ *http.Request) { c.Close() }
	answeredOnce := func(c *net.TCPConn, _ int, _ *http.Request) { fmt.Fprint(c, okResponse); c.Close() }
	for name, c := range map[string]struct {
		client func(addr string) (*Held, error)
		server script
		lost   int
	}{
		"a request":             {once(Options{}), unanswered, 1},
		"a probe":               {once(Options{Probe: true}), unanswered, 0},
		"idle":                  {idle, answeredOnce, 0},
		"busy between requests": {busy(time.Hour), answeredOnce, 0},
		"busy in a request": {busy(time.Millisecond), func(c *net.TCPConn, nth int, _ *http.Request) {
			if nth == 3 {
				c.Close()
			}
			fmt.Fprint(c, okResponse)
		}, 1},
		"a stream": {Stream, func(c *net.TCPConn, _ int, _ *http.Request) {
			fmt.Fprint(c, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
			c.Close()
		}, 1},
	} {
		began := time.Now()
		held, err := c.client(serve(t, c.server).addr)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if held != nil {
			<-held.Done()
		}
		if lost := LossesSince(began); len(lost) != c.lost {
			t.Errorf("%s: want %d losses, got %+v", name, c.lost, lost)
		}
	}
}
