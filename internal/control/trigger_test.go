package control

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

// calls records what the trigger does.
type calls struct {
	mu   sync.Mutex
	made []string
}

func (c *calls) add(call string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made = append(c.made, call)
}

func (c *calls) Notify(trigger.Notice)                 { c.add("notify") }
func (c *calls) Renew(context.Context, trigger.Notice) { c.add("renew") }
func (c *calls) Withdraw(trigger.Source)               { c.add("withdraw") }

func (c *calls) want(t *testing.T, want string) {
	t.Helper()
	time.Sleep(time.Minute)
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := strings.Join(c.made, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	c.made = nil
}

func (a *fakeAPI) startTrigger(t *testing.T, stateDir string, c *calls) (r *Requests, stop func()) {
	r = &Requests{Self: a.self(), StateDir: stateDir, Warn: func(string) { c.add("warn") }, Log: slog.New(slog.DiscardHandler)}
	r.Load()
	ctx, stop := context.WithCancel(t.Context())
	go r.Watch(ctx, c)
	return r, stop
}

func TestTheAnnotationIsALevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, c := newAPI(), new(calls)
		_, stop := a.startTrigger(t, t.TempDir(), c)
		c.want(t, "withdraw")
		a.patch(Annotations{DrainAnnotation: new("true")})
		c.want(t, "renew")
		a.patch(Annotations{"other": new("change")})
		c.want(t, "")
		stop()
		r, _ := a.startTrigger(t, t.TempDir(), c)
		c.want(t, "notify")
		a.patch(Annotations{DrainAnnotation: new(`{"timeoutSeconds":900}`)})
		c.want(t, "renew")
		a.patch(Annotations{DrainAnnotation: new("ture")})
		if c.want(t, "warn"); r.InForce().TimeoutSeconds != 900 {
			t.Errorf("a bad value changed the request to %+v", r.InForce())
		}
		a.patch(Annotations{DrainAnnotation: nil})
		c.want(t, "withdraw")
	})
}

func TestARequestOnTheNodeOutlastsAnOutageAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, c, dir := newAPI(), new(calls), t.TempDir()
		a.down = true
		r, stop := a.startTrigger(t, dir, c)
		c.want(t, "withdraw")
		if err := r.Set(&Request{ID: "mine"}); err != nil {
			t.Fatal(err)
		}
		c.want(t, "renew")
		stop()
		_, stop = a.startTrigger(t, dir, c)
		c.want(t, "notify")
		a.locked(func() { a.down = false })
		if c.want(t, ""); a.annotations()[DrainAnnotation] != `{"id":"mine"}` {
			t.Errorf("the Node has %v", a.annotations())
		}
		a.patch(Annotations{DrainAnnotation: nil})
		c.want(t, "withdraw")
		stop()
		a.startTrigger(t, dir, c)
		c.want(t, "withdraw")
	})
}
