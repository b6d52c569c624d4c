package gcpclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/test/gcpfake"
)

const zone = "us-central1-a"

func TestParseProviderID(t *testing.T) {
	longest := strings.Repeat("n", 63)
	for id, want := range map[string]gcpclient.Instance{
		"gce://shop/us-central1-a/gke-pool-1": {Project: "shop", Zone: zone, Name: "gke-pool-1"},
		"gce://example.com:shop/z/n":          {Project: "example.com:shop", Zone: "z", Name: "n"},
		"":                                    {},
		"aws:///us-east-1a/i-0123":            {},
		"gce://shop/z":                        {},
		"gce:///z/n":                          {},
		"gce://../z/n":                        {},
		"gce://shop/z/n/more":                 {},
		"gce://shop?a=/z/n":                   {},
		"gce://shop/z/n\n":                    {},
		"gce://shop/z/" + longest:             {Project: "shop", Zone: "z", Name: longest},
		"gce://shop/z/n" + longest:            {},
		"gce://n" + longest + ":shop/z/n":     {},
	} {
		if got, ok := gcpclient.ParseProviderID(id); got != want || ok != (want != gcpclient.Instance{}) {
			t.Errorf("%q gave %+v, %t", id, got, ok)
		}
	}
}

// withGroup adds an instance, and a group named web whose five endpoints take several pages.
func withGroup(cloud *gcpfake.Cloud) *gcpfake.Instance {
	instance := cloud.AddInstance(gcpfake.InstanceOptions{Name: "n1", Zone: zone, IP: netip.MustParseAddr("127.0.0.1")})
	group := cloud.AddGroup(gcpfake.GroupOptions{Name: "web", Zones: []string{zone}})
	for _, addr := range []string{"10.1.0.1:80", "10.1.0.2:80", "10.1.0.3:80", "10.1.0.4:80", "[fd00::5]:81"} {
		group.Attach(netip.MustParseAddrPort(addr), instance, "HEALTHY")
	}
	return instance
}

func wantAll(t *testing.T, client *gcpclient.Client) {
	t.Helper()
	all, err := client.Endpoints(t.Context(), zone, "web")
	if err != nil || len(all) != 5 || all[4].Addr.String() != "fd00::5" || all[4].Port != 81 || len(all[4].Healths) != 1 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestTheEnvironmentRedirectsBothEndpoints(t *testing.T) {
	cloud := gcpfake.Start(t, "127.0.0.1")
	withGroup(cloud)
	for _, name := range []string{gcpclient.MetadataHostVariable, gcpclient.ComputeEndpointVariable} {
		if !strings.Contains(cloud.Env()[name], "127.0.0.1") {
			t.Fatalf("the stand-in does not set %s", name)
		}
		t.Setenv(name, cloud.Env()[name])
	}
	client := gcpclient.New(gcpclient.Instance{Project: gcpfake.Project})
	transport := client.HTTP.Transport.(*http.Transport)
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		if r.URL.Hostname() != "127.0.0.1" {
			return nil, errors.New("not redirected")
		}
		return nil, nil
	}
	wantAll(t, client)
}

func TestTheTokenIsKeptUntilItExpiresOrIsRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := gcpfake.New(t)
		client := withGroup(cloud).Client()
		for i, before := range []func(){func() {}, func() { time.Sleep(2 * time.Hour) }, cloud.RevokeTokens} {
			before()
			wantAll(t, client)
			if got := cloud.Requests("/token"); got != i+1 {
				t.Errorf("round %d: %d tokens were fetched", i, got)
			}
		}
		if got := cloud.Requests("/compute/"); got != 3*3+1 {
			t.Errorf("%d calls, want three pages a round and one rejection", got)
		}
	})
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := gcpfake.New(t)
		client := withGroup(cloud).Client()
		time.AfterFunc(20*time.Second, cloud.Break("/compute/", gcpfake.Throttled))
		wantAll(t, client)
		if calls := cloud.Requests("/compute/"); calls > 15 {
			t.Errorf("%d calls are no back-off", calls)
		}
	})
}

func TestFailuresNameTheirCause(t *testing.T) {
	answer := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	for want, c := range map[string]struct {
		path   string
		fault  http.HandlerFunc
		calls  int
		denied bool
	}{
		"insufficient authentication scopes": {"/compute/", gcpfake.Denied, 1, true},
		"status 401":                         {"/compute/", gcpfake.Refuse(401, "authError", ""), 2, true},
		"no service account":                 {"/token", http.NotFound, 0, true},
		"token is malformed":                 {"/token", answer(`{"access_token":"ya29.x`), 0, false},
		"status 503":                         {"/compute/", gcpfake.Refuse(503, "backendError", ""), 2, false},
		"deadline exceeded":                  {"/compute/", gcpfake.Hang, 2, false},
		"answer is malformed":                {"/compute/", answer("<html>"), 1, false},
		"longer than":                        {"/compute/", answer(strings.Repeat(" ", 3<<20)), 2, false},
		"more than 100 pages":                {"/compute/", answer(`{"nextPageToken":"again"}`), 100, false},
		"status 302": {"/compute/", func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		}, 2, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud := gcpfake.New(t)
			cloud.Break(c.path, c.fault)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := withGroup(cloud).Client().Endpoints(ctx, zone, "web")
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "web in "+zone) ||
				strings.Contains(err.Error(), "ya29") || errors.Is(err, gcpclient.ErrDenied) != c.denied {
				t.Errorf("%s: got %v", want, err)
			}
			if calls := cloud.Requests("/compute/"); calls != c.calls {
				t.Errorf("%s: %d calls, want %d", want, calls, c.calls)
			}
		})
	}
}

func TestABadNameMakesNoCall(t *testing.T) {
	cloud := gcpfake.New(t)
	client := withGroup(cloud).Client()
	for _, names := range [][2]string{{zone, "../web"}, {zone + "?", "web"}, {zone, ""}} {
		if _, err := client.Endpoints(t.Context(), names[0], names[1]); err == nil || cloud.Requests("") > 0 {
			t.Errorf("%q gave %v, after %d requests", names, err, cloud.Requests(""))
		}
	}
}
