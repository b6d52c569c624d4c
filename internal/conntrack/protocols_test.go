package conntrack

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"
)

// Everything happens before the first reading, so only the server's socket can tell.
func TestRealTLSConnectionsAreInUseOnlyWhileTheyWait(t *testing.T) {
	for name, c := range map[string]struct {
		http2 bool
		paths []string
		inUse int
	}{
		"HTTP/1.1, answered":   {false, []string{"/", "/"}, 0},
		"HTTP/1.1, unanswered": {false, []string{"/", "/slow"}, 1},
		"HTTP/2, answered":     {true, []string{"/", "/"}, 0},
		"HTTP/2, unanswered":   {true, []string{"/", "/slow"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n := testnet.New(t, testnet.IPv4)
			asked := make(chan struct{})
			server := &httptest.Server{Listener: n.Listeners[testnet.PodPort], EnableHTTP2: c.http2, Config: &http.Server{
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/slow" {
						close(asked)
						<-r.Context().Done()
					}
					time.Sleep(20 * time.Millisecond)
					_, _ = io.WriteString(w, "done")
				}),
			}}
			server.StartTLS()
			t.Cleanup(server.Close)
			conn, err := n.Dial(n.ClientNS, "tcp", at(n.Node, testnet.ClusterPort), testnet.Patience)
			must(t, err)
			client := server.Client()
			client.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
			get := func(path string) {
				if answer, err := client.Get("https://example.com" + path); err == nil {
					_, _ = io.Copy(io.Discard, answer.Body)
					answer.Body.Close()
				}
			}
			for _, path := range c.paths {
				time.Sleep(20 * time.Millisecond)
				if path == "/slow" {
					go get(path)
					<-asked
				} else {
					get(path)
				}
			}
			m, w := localMeter(n, time.Second), front(testnet.ClusterPort)
			follow(t, m, w, 3*time.Second)
			await(t, m, w, counts{c.inUse, 1 - c.inUse, 1})
		})
	}
}
