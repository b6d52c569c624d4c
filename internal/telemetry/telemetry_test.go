package telemetry

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/telemetry/webhook"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func TestADrainIsAnnouncedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		// earlier changes a running drain that the journal holds.
		earlier func(*journal.Drain)
		want    []string
	}{
		"resumed":        {func(*journal.Drain) {}, []string{"ended", "ended", "started"}},
		"after another":  {func(d *journal.Drain) { d.Ended = true }, []string{"ended", "ended", "started", "started"}},
		"after a reboot": {func(d *journal.Drain) { d.Boot = "the last" }, []string{"ended", "ended", "started", "started"}},
	} {
		t.Run(name, func(t *testing.T) {
			earlier := &journal.Drain{Boot: "this", Notices: []trigger.Notice{{Source: trigger.Shutdown}}}
			c.earlier(earlier)
			a, events := withWebhook(t, earlier)
			for range 2 {
				drain := api.Drain{Trigger: trigger.Shutdown, Started: time.Now(), Deadline: time.Now().Add(time.Minute)}
				a.Planned(drain)
				a.Planned(drain) // a nearer deadline
				drain.Ended, drain.Outcome = time.Now(), api.Drained
				a.Ended(t.Context(), drain)
			}
			for limit := time.Now().Add(20 * time.Second); len(events()) < len(c.want) && time.Now().Before(limit); {
				time.Sleep(10 * time.Millisecond)
			}
			if got := events(); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

// withWebhook has an API server that accepts anything. events returns the webhook's, sorted.
func withWebhook(t *testing.T, earlier *journal.Drain) (a *Telemetry, events func() []string) {
	var mu sync.Mutex
	var got []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message webhook.Message
		if r.URL.Path == "/hook" && json.NewDecoder(r.Body).Decode(&message) == nil {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, message.Event)
		}
		_, _ = w.Write([]byte("{}"))
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	dir, settings, log := t.TempDir(), config.Default(), slog.New(slog.DiscardHandler)
	settings.Webhook.URLFile = dir + "/url"
	if err := os.WriteFile(settings.Webhook.URLFile, []byte(server.URL+"/hook"), 0o600); err != nil {
		t.Fatal(err)
	}
	records := journal.InMemory()
	records.Update(func(r *journal.Record) { r.Drain = earlier })
	drains := drain.New(drain.Options{Journal: records, Boot: "this"})
	a = New(Options{Settings: settings, Client: client, Node: "n1", Namespace: "kube-system", RunDir: dir, Drains: drains, Log: log})
	return a, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(got))
	}
}
