// Package gcpfake stands in for Compute Engine: its metadata server, its network endpoint groups
// and their controller, and the ways in which it takes a machine away.
package gcpfake

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Project is the only one there is.
const Project = "shop"

// Cloud is one project. It is safe for concurrent use.
type Cloud struct {
	t    testing.TB
	ctx  context.Context
	addr string
	mux  *http.ServeMux
	work sync.WaitGroup

	mu        sync.Mutex
	instances []*Instance
	groups    map[string]*Group
	tokens    map[string]time.Time // to their expiry
	requests  []string
	faults    map[string]http.HandlerFunc
}

// New opens no socket, so it works under testing/synctest. Reach it through an Instance's RoundTrip.
func New(t testing.TB) *Cloud {
	c := &Cloud{
		t: t, ctx: t.Context(), addr: "gcpfake.invalid", mux: http.NewServeMux(),
		groups: map[string]*Group{}, tokens: map[string]time.Time{}, faults: map[string]http.HandlerFunc{},
	}
	c.mux.HandleFunc("GET /computeMetadata/v1/instance/{key...}", c.serveMetadata)
	c.mux.HandleFunc("POST /compute/v1/projects/"+Project+"/zones/{zone}/networkEndpointGroups/{group}/listNetworkEndpoints", c.listEndpoints)
	t.Cleanup(c.work.Wait)
	return c
}

// Start serves on an address of this machine until the test ends.
func Start(t testing.TB, host string) *Cloud {
	t.Helper()
	c := New(t)
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	c.addr = listener.Addr().String()
	server := &http.Server{Handler: http.HandlerFunc(c.serve)}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	t.Cleanup(func() { server.Close() })
	return c
}

// Env points a client at the stand-in.
func (c *Cloud) Env() map[string]string {
	return map[string]string{"GCE_METADATA_HOST": c.addr, "NODEAGENT_COMPUTE_ENDPOINT": "http://" + c.addr}
}

// Requests counts the requests so far whose path contains the text.
func (c *Cloud) Requests(text string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(c.requests), func(path string) bool { return !strings.Contains(path, text) }))
}

// Break lets fault answer every new request whose path contains the text, until mend is called.
func (c *Cloud) Break(text string, fault http.HandlerFunc) (mend func()) {
	c.locked(func() { c.faults[text] = fault })
	return func() { c.locked(func() { delete(c.faults, text) }) }
}

// Hang is a fault that never answers.
func Hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func (c *Cloud) serve(w http.ResponseWriter, r *http.Request) {
	handler := http.Handler(c.mux)
	c.locked(func() {
		c.requests = append(c.requests, r.URL.Path)
		for text, fault := range c.faults {
			if strings.Contains(r.URL.Path, text) {
				handler = fault
			}
		}
	})
	if strings.HasPrefix(r.URL.Path, "/computeMetadata/") {
		w.Header().Set("Metadata-Flavor", "Google")
	}
	handler.ServeHTTP(w, r)
}

// RoundTrip answers a request from the instance in memory.
func (i *Instance) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.RemoteAddr = netip.AddrPortFrom(i.IP, 1).String()
	recorder := httptest.NewRecorder()
	i.cloud.serve(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// after runs do later, without the lock, unless the test has ended by then.
func (c *Cloud) after(delay time.Duration, do func()) {
	c.work.Go(func() {
		select {
		case <-time.After(delay):
			do()
		case <-c.ctx.Done():
		}
	})
}
