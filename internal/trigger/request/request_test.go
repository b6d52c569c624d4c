package request

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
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

func (a *fakeNode) startTrigger(t *testing.T, stateDir string, c *calls) (r *Trigger, stop func()) {
	r = &Trigger{Self: a, StateDir: stateDir, Warn: func(string) { c.add("warn") }, Log: slog.New(slog.DiscardHandler)}
	r.Reboots = a.reboots
	r.Load()
	ctx, stop := context.WithCancel(t.Context())
	go r.Watch(ctx, c)
	return r, stop
}

func TestTheAnnotationIsALevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, c := &fakeNode{node: new(corev1.Node)}, new(calls)
		_, stop := a.startTrigger(t, t.TempDir(), c)
		c.want(t, "withdraw")
		a.patch(map[string]*string{api.DrainAnnotation: new("true")})
		c.want(t, "renew")
		a.patch(map[string]*string{"other": new("change")})
		c.want(t, "")
		stop()
		r, _ := a.startTrigger(t, t.TempDir(), c)
		c.want(t, "notify")
		a.patch(map[string]*string{api.DrainAnnotation: new(`{"timeoutSeconds":900}`)})
		c.want(t, "renew")
		a.patch(map[string]*string{api.DrainAnnotation: new("ture")})
		if c.want(t, "warn"); r.InForce().TimeoutSeconds != 900 {
			t.Errorf("a bad value changed the request to %+v", r.InForce())
		}
		a.patch(map[string]*string{api.DrainAnnotation: nil})
		c.want(t, "withdraw")
	})
}

func TestARequestOnTheNodeOutlastsAnOutageAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, c, dir := &fakeNode{node: new(corev1.Node)}, new(calls), t.TempDir()
		a.down = true
		r, stop := a.startTrigger(t, dir, c)
		c.want(t, "withdraw")
		r.Set(&api.Request{ID: "mine"})
		c.want(t, "renew")
		stop()
		_, stop = a.startTrigger(t, dir, c)
		c.want(t, "notify")
		a.locked(func() { a.down = false })
		c.want(t, "")
		if node, _ := a.Live(); node.Annotations[api.DrainAnnotation] != `{"id":"mine"}` {
			t.Errorf("the Node has %v", node.Annotations)
		}
		a.patch(map[string]*string{api.DrainAnnotation: nil})
		c.want(t, "withdraw")
		stop()
		a.startTrigger(t, dir, c)
		c.want(t, "withdraw")
	})
}

type fakeNode struct {
	changed step.Signal
	mu      sync.Mutex
	node    *corev1.Node
	down    bool
	reboots Reboots
}

func (a *fakeNode) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

func (a *fakeNode) NextChange() <-chan struct{} { return a.changed.Next() }

func (a *fakeNode) Live() (node *corev1.Node, _ error) {
	a.locked(func() { node = a.node })
	return node, nil
}

func (a *fakeNode) Annotate(_ context.Context, changes map[string]*string) (*corev1.Node, error) {
	var down bool
	if a.locked(func() { down = a.down }); down {
		return nil, context.DeadlineExceeded
	}
	return a.patch(changes), nil
}

func (a *fakeNode) patch(changes map[string]*string) (node *corev1.Node) {
	defer a.changed.Wake()
	a.locked(func() {
		node = &corev1.Node{Status: a.node.Status}
		node.ResourceVersion, node.Annotations = fmt.Sprint(versionOf(a.node)+1), map[string]string{}
		maps.Copy(node.Annotations, a.node.Annotations)
		for key, value := range changes {
			if delete(node.Annotations, key); value != nil {
				node.Annotations[key] = *value
			}
		}
		a.node = node
	})
	return node
}
