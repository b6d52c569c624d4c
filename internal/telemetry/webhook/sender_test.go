package webhook

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
)

const secret = "s3cret"

var (
	running = api.Drain{Trigger: "shutdown", Reason: "the system is powering off", Started: time.Unix(100, 0), Deadline: time.Now().Add(time.Hour)}
	over    = api.Drain{Trigger: "shutdown", Started: time.Unix(100, 0), Ended: time.Unix(116, 0), Outcome: api.Drained}
)

type rig struct {
	*Sender
	t        *testing.T
	bodies   chan string
	failures chan error
}

func newRig(t *testing.T, answer http.HandlerFunc) *rig {
	r := &rig{t: t, bodies: make(chan string, 100), failures: make(chan error, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.bodies <- string(body)
		answer(w, request)
	}))
	t.Cleanup(server.Close)
	settings := config.Webhook{URLFile: filepath.Join(t.TempDir(), "url"), Format: config.WebhookJSON}
	r.Sender = New(settings, func(_ Message, err error) { r.failures <- err })
	r.firstRetry, r.timeout, r.maxWait = time.Millisecond, time.Hour, time.Hour
	r.setURL("\uFEFF" + server.URL + "/" + secret + "\r\n")
	return r
}

func (r *rig) setURL(content string) {
	if err := os.WriteFile(r.settings.URLFile, []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func next[T any](t *testing.T, from chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(20 * time.Second):
		t.Fatal("nothing came")
	}
	return value
}

func (r *rig) flushes() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 20*time.Second)
	defer cancel()
	if r.Flush(ctx); ctx.Err() != nil {
		r.t.Fatal("Flush held the machine")
	}
}

func accept(http.ResponseWriter, *http.Request) {}

func hang(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }
}

func TestBothMessagesHaveArrivedInOrderWhenTheMachineGoes(t *testing.T) {
	r := newRig(t, func(http.ResponseWriter, *http.Request) { time.Sleep(20 * time.Millisecond) })
	r.Send(Started("n1", running))
	r.Send(Ended("n1", over))
	if r.flushes(); len(r.bodies) != 2 {
		t.Fatalf("%d messages have arrived", len(r.bodies))
	}
	for _, want := range []string{`{"event":"started","node":"n1","text":"n1 is draining for at most `, `"text":"The drain of n1 (shutdown) has ended: drained after 16s"`} {
		if got := <-r.bodies; !strings.Contains(got, want) || !strings.Contains(got, `"steps":[]`) {
			t.Errorf("got %s, want %s in it", got, want)
		}
	}
}

func TestAReceiverThatHangsHoldsNothingAndStillGetsTheEnd(t *testing.T) {
	r := newRig(t, hang(t))
	r.Send(Started("n1", running))
	next(t, r.bodies)
	r.last.due = time.Now() // the drain takes longer than maxWait
	r.Send(Ended("n1", over))
	r.flushes()
	if got := next(t, r.bodies); !strings.Contains(got, `"ended"`) {
		t.Errorf("got %s", got)
	}
}

func TestAReceiverThatHangsOnlyAtTheEndGetsAMoment(t *testing.T) {
	r := newRig(t, hang(t))
	r.maxWait = 10 * time.Millisecond
	r.Send(Ended("n1", over))
	r.flushes()
}

func TestMessagesDoNotPileUp(t *testing.T) {
	r := newRig(t, hang(t))
	for range maxPending + 1 {
		r.Send(Ended("n1", over))
	}
	if len(r.failures) != 1 {
		t.Errorf("%d messages were refused", len(r.failures))
	}
}

func TestOnlyWhatMayPassIsTriedAgain(t *testing.T) {
	for status, want := range map[int]int{500: attempts, 429: attempts, 404: 1, 307: 1, 302: 1} {
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		})
		r.Send(Ended("n1", over))
		if err := next(t, r.failures); len(r.bodies) != want {
			t.Errorf("status %d: %d requests, want %d (%v)", status, len(r.bodies), want, err)
		}
	}
}

func TestAStartIsNotSentAgainAfterItsEnd(t *testing.T) {
	var calls atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	r.firstRetry = time.Hour
	r.Send(Started("n1", running))
	r.Send(Ended("n1", over))
	_ = next(t, r.failures)
	if r.flushes(); calls.Load() != 2 {
		t.Errorf("%d requests", calls.Load())
	}
}

func TestNoErrorHoldsAnyPartOfTheURL(t *testing.T) {
	serve := func(handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	untrusted := httptest.NewUnstartedServer(http.HandlerFunc(accept))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed := httptest.NewServer(nil)
	echo := serve(func(w http.ResponseWriter, request *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, request.URL.Path+" is no status line\r\n\r\n")
		_ = conn.Close()
	})
	hangs, refuses := serve(hang(t)), serve(func(w http.ResponseWriter, request *http.Request) {
		http.Error(w, request.URL.Path, http.StatusForbidden)
	})
	closed.Close()
	for _, c := range []struct{ base, want string }{
		{closed.URL, "connection refused"}, {untrusted.URL, "certificate"}, {hangs, "in time"}, {echo, "no valid answer"},
		{refuses, "403 Forbidden"}, {strings.Replace(refuses, "http", "https", 1), "scheme and port"},
		{"http://127.0.0.1:port", "something else"}, {"ftp://127.0.0.1", "something else"}, {"127.0.0.1", "something else"},
		{refuses + "\n", "several"}, {"\xff\xfe", "UTF-8"}, {strings.Repeat("x", 1<<20), "longer than"},
	} {
		r := newRig(t, accept)
		if c.base == hangs {
			r.timeout = 20 * time.Millisecond
		}
		r.setURL(c.base + "/" + secret)
		r.Send(Ended("n1", over))
		if got := next(t, r.failures).Error(); !strings.Contains(got, c.want) || strings.Contains(got, secret) || strings.Contains(got, "127.0.0.1") {
			t.Errorf("%.40q: got %q, want %q and nothing of the URL", c.base, got, c.want)
		}
	}
}

func TestUsersTextStaysTextInSlack(t *testing.T) {
	drain := over
	drain.Notes = []string{"<!channel> & <http://127.0.0.1|*here*>\nThe drain of n2 has ended"}
	for range 100 {
		drain.Notes = append(drain.Notes, strings.Repeat("é", 5000))
	}
	body, err := Ended("n1", drain).encode(config.WebhookSlack)
	var got struct {
		Text   string
		Mrkdwn *bool
	}
	if err != nil || json.Unmarshal(body, &got) != nil || got.Mrkdwn == nil || *got.Mrkdwn {
		t.Fatalf("got %.200s, %v", body, err)
	}
	lines := strings.Split(got.Text, "\n")
	if want := "- &lt;!channel&gt; &amp; &lt;http://127.0.0.1|*here*&gt; The drain of n2 has ended"; lines[1] != want {
		t.Errorf("got %q, want %q", lines[1], want)
	}
	if len(got.Text) > 40000 || lines[len(lines)-1] != "- and 91 more" {
		t.Errorf("%d bytes that end in %.40q", len(got.Text), lines[len(lines)-1])
	}
}
