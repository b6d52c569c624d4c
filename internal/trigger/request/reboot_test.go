package request

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// rebootingNode has a request to end the boot "first".
func rebootingNode(t *testing.T, c *calls) *fakeNode {
	a := &fakeNode{node: new(corev1.Node)}
	a.node.Status.NodeInfo.BootID = "first"
	a.reboots = Reboots{
		Allowed: true, Self: a.Live, Boot: "A", StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler),
		Reboot: func(context.Context) error { c.add("reboot"); return nil },
	}
	a.patch(map[string]*string{api.DrainAnnotation: new(`{"reboot":"first"}`)})
	return a
}

func TestOnlyACleanDrainIsFollowedByARebootAndOnlyByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(calls)
		a := rebootingNode(t, c)
		r, stop := a.startTrigger(t, t.TempDir(), c)
		var snapshot atomic.Pointer[drain.Snapshot]
		snapshot.Store(new(drain.Snapshot))
		go r.RebootWhenDrained(t.Context(), func() drain.Snapshot { return *snapshot.Load() }, new(step.Signal))
		c.want(t, "notify")
		snapshot.Store(endedAs(api.Incomplete))
		c.want(t, "")
		snapshot.Store(endedAs(api.Drained))
		c.want(t, "reboot")
		c.want(t, "")
		stop()

		// kubelet has not yet written the new boot's ID.
		a.reboots.Boot = "B"
		a.startTrigger(t, t.TempDir(), c)
		c.want(t, "withdraw")
		if node, _ := a.Live(); node.Annotations[api.DrainAnnotation] != "" {
			t.Errorf("the Node still has %v", node.Annotations)
		}
	})
}

func TestARequestForAnotherBootOrAgainstTheSettingsStartsNoDrain(t *testing.T) {
	for want, change := range map[string]func(*fakeNode){
		"withdraw": func(a *fakeNode) { a.node.Status.NodeInfo.BootID = "second" },
		"warn":     func(a *fakeNode) { a.reboots.Allowed = false },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := new(calls)
			a := rebootingNode(t, c)
			change(a)
			a.startTrigger(t, t.TempDir(), c)
			c.want(t, want)
		})
	}
}

func endedAs(outcome api.Outcome) *drain.Snapshot {
	return &drain.Snapshot{Drain: api.Drain{Outcome: outcome}}
}
