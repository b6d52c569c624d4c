package haproxy

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	process "github.com/nodeagent/nodeagent/test/haproxy"
)

var (
	podAddr  = netip.MustParseAddr("127.0.0.1")
	nodeAddr = netip.MustParseAddr("127.0.0.2")
	subject  = lbderegister.Subject{NodeAddrs: []netip.Addr{nodeAddr}, PodAddrs: []netip.Addr{podAddr}}
)

// proxy is a real HAProxy in cookie mode. Its only server for clients is web/pod.
type proxy struct {
	*process.Process
	t                  *testing.T
	front, admin, user string
	provider           *Provider
	stateFile          string
	// held ends the requests for /held.
	held chan struct{}
}

func startProxy(t *testing.T) *proxy {
	t.Parallel()
	front, admin, user := process.Listen(t, ""), process.Listen(t, ""), process.Listen(t, "")
	p := &proxy{t: t, front: front.Addr().String(), admin: admin.Addr().String(), user: user.Addr().String(), held: make(chan struct{})}
	p.stateFile = filepath.Join(t.TempDir(), "state")
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/held" {
			select {
			case <-p.held:
			case <-r.Context().Done():
			}
		}
	}))
	t.Cleanup(app.Close)
	p.Process = process.StartConfig(t, strings.NewReplacer("APP", app.Listener.Addr().String(), "STATE", p.stateFile).Replace(`
  server-state-file STATE
  stats socket fd@4 level admin
  stats socket fd@5 level user
defaults
  mode http
  load-server-state-from-file global
  timeout connect 1s
  timeout client 20s
  timeout server 20s
frontend web
  bind fd@3
  default_backend web
backend web
  cookie server insert indirect
  option httpchk
  server pod APP cookie pod check inter 300ms rise 3
backend mixed
  server node 127.0.0.2:80
  server pod APP
  server off APP disabled
  server weightless APP weight 0
  server follower APP track web/pod
backend elsewhere
  server other 127.0.0.3:80
`), front, admin, user)
	p.provider = providerFor(p.admin)
	return p
}

func providerFor(instances ...string) *Provider {
	return New(Options{Instances: instances, Log: slog.New(slog.DiscardHandler)})
}

func find(t *testing.T, p *Provider) (ids []string, err error) {
	var mu sync.Mutex
	err = p.Find(t.Context(), subject, func(g lbderegister.Group) {
		mu.Lock()
		defer mu.Unlock()
		ids = append(ids, g.ID)
	})
	slices.Sort(ids)
	return ids, err
}

func (p *proxy) ref(backend string) lbderegister.GroupRef {
	return lbderegister.GroupRef{ID: backend + "@" + p.provider.options.Instances[0]}
}

func (p *proxy) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *proxy) member(backend, name string) lbderegister.Member {
	p.t.Helper()
	members, err := p.provider.Members(p.t.Context(), p.ref(backend))
	p.must(err)
	return members[slices.IndexFunc(members, func(m lbderegister.Member) bool { return m.ID == name })]
}

func (p *proxy) drain(backend string) []lbderegister.Target {
	p.t.Helper()
	targets := []lbderegister.Target{p.member(backend, "pod").Target}
	p.must(p.provider.Remove(p.t.Context(), p.ref(backend), targets))
	return targets
}

func (p *proxy) wantStatus(backend, want string) {
	p.t.Helper()
	if got := p.Stats(backend)["pod"]["status"]; !strings.HasPrefix(got, want) {
		p.t.Fatalf("%s/pod is %s, want %s", backend, got, want)
	}
}

// Stats avoids the name web, which is a frontend's too.
func (p *proxy) Stats(backend string) map[string]map[string]string {
	servers, _ := instance(p.admin).servers(p.t.Context(), backend)
	return p.Process.Stats(fmt.Sprint(servers[0].backendID))
}

func (p *proxy) get(path, cookie string) int {
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+p.front+path, nil)
	request.Header.Set("Cookie", cookie)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

func (p *proxy) eventually(what string, ok func() bool) {
	p.t.Helper()
	for end := time.Now().Add(20 * time.Second); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			p.t.Fatal("gave up waiting for " + what)
		}
	}
}

func TestFindAndRead(t *testing.T) {
	p := startProxy(t)
	p.provider = providerFor(p.admin, p.Socket(), p.Socket()+".missing")
	ids, err := find(t, p.provider)
	if want := []string{"mixed@" + p.Socket(), "mixed@" + p.admin, "web@" + p.Socket(), "web@" + p.admin}; !slices.Equal(ids, want) {
		t.Errorf("found %v, want %v", ids, want)
	}
	if !strings.Contains(fmt.Sprint(err), ".missing: show servers state") {
		t.Errorf("want the missing instance named, got %v", err)
	}
	for name, want := range map[string]lbderegister.State{
		"node": lbderegister.Healthy, "follower": lbderegister.Healthy, "off": lbderegister.Leaving, "weightless": lbderegister.Unhealthy,
	} {
		if m := p.member("mixed", name); m.State != want || m.OnNode != (name == "node") || m.Foreign != (name == "off") {
			t.Errorf("%s is %+v", name, m)
		}
	}
	p.provider.options.Instances, p.provider.options.Backends = []string{p.admin}, []string{"gone", "web"}
	if ids, err := find(t, p.provider); err != nil || !slices.Equal(ids, []string{"web@" + p.admin}) {
		t.Errorf("with a list of backends, found %v, %v", ids, err)
	}
	if err := p.provider.Restore(t.Context(), p.ref("gone"), []lbderegister.Target{{ID: "pod"}}); err != nil {
		t.Errorf("a backend that has gone is no error: %v", err)
	}
}

func TestDrainKeepsBoundClientsAndCanBeRepeatedAfterAReload(t *testing.T) {
	p := startProxy(t)
	p.drain("web")
	p.Reload()
	if m := p.member("web", "pod"); m.State != lbderegister.Healthy {
		t.Fatalf("want the reload's effect seen, got %+v", m)
	}
	targets := p.drain("web")
	p.wantStatus("web", "DRAIN")
	if bound, fresh := p.get("/", "server=pod"), p.get("/", ""); bound != http.StatusOK || fresh != http.StatusServiceUnavailable {
		t.Errorf("a bound client got %d, and a new one %d", bound, fresh)
	}
	p.must(p.provider.Restore(t.Context(), p.ref("web"), targets))
	p.wantStatus("web", "UP")
}

func TestAStateFileCarriesTheDrainThroughAReload(t *testing.T) {
	p := startProxy(t)
	targets := p.drain("web")
	p.must(os.WriteFile(p.stateFile, []byte(p.Command("show servers state")+"\n"), 0o600))
	p.Reload()
	p.wantStatus("web", "DRAIN")
	p.must(p.provider.Restore(t.Context(), p.ref("web"), targets))
	p.wantStatus("web", "UP")
}

func TestAnOperatorsMaintIsLeftAlone(t *testing.T) {
	p := startProxy(t)
	p.drain("web")
	p.Command("set server web/pod state maint")
	targets := p.drain("web")
	p.wantStatus("web", "MAINT")
	p.must(p.provider.Restore(t.Context(), p.ref("web"), targets))
	p.wantStatus("web", "MAINT")
	_, err := p.provider.Vacate(t.Context(), p.ref("web"), targets)
	p.must(err)
	p.wantStatus("web", "MAINT")
}

func TestVacate(t *testing.T) {
	p := startProxy(t)
	vacate := func(backend string, targets []lbderegister.Target, wantKept int, status string) {
		t.Helper()
		if kept, err := p.provider.Vacate(t.Context(), p.ref(backend), targets); err != nil || len(kept) != wantKept {
			t.Fatalf("kept %v, %v", kept, err)
		}
		p.wantStatus(backend, status)
	}
	vacate("web", p.drain("web"), 0, "DOWN")
	p.eventually("the health check to bring the slot back", func() bool { return p.get("/", "") == http.StatusOK })

	unchecked := p.drain("mixed")
	vacate("mixed", unchecked, 1, "DRAIN")
	p.Command("set server mixed/pod addr 127.0.0.4")
	vacate("mixed", unchecked, 0, "no check")
	p.must(p.provider.Remove(t.Context(), p.ref("mixed"), unchecked))
	p.wantStatus("mixed", "no check")
}

func TestLastUsedCountsClientsAndNotHealthChecks(t *testing.T) {
	p := startProxy(t)
	lastUsed := func() time.Time { return p.member("web", "pod").LastUsed }
	awaitIdle := func() {
		t.Helper()
		p.eventually("the server to be idle", func() bool { return time.Since(lastUsed()) >= 2*time.Second })
	}
	wantUsedSince := func(moment time.Time, why string) {
		t.Helper()
		if got := lastUsed(); got.Before(moment) {
			t.Errorf("last used %s before %s", moment.Sub(got), why)
		}
	}
	p.drain("web")
	awaitIdle()
	began := time.Now()
	p.get("/", "server=pod")
	wantUsedSince(began, "a bound client came")

	var request sync.WaitGroup
	request.Go(func() { p.get("/held", "server=pod") })
	p.eventually("a long request", func() bool { return p.Stats("web")["pod"]["lastsess"] >= "3" })
	wantUsedSince(time.Now(), "now, with a request open")
	close(p.held)
	request.Wait()

	awaitIdle()
	began = time.Now()
	p.Reload()
	wantUsedSince(began, "a reload cleared the counters")
}

func TestASocketWithoutAdminLevelNamesTheFix(t *testing.T) {
	p := startProxy(t)
	p.provider = providerFor(p.user)
	err := p.provider.Remove(t.Context(), p.ref("web"), []lbderegister.Target{p.member("web", "pod").Target})
	if !strings.Contains(fmt.Sprint(err), `"level admin"`) {
		t.Errorf("got %v", err)
	}
}
