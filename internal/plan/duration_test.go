package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

func TestDuration(t *testing.T) {
	const settle = 2 * time.Minute
	for _, c := range []struct {
		edit           func(*findings)
		expected, slow time.Duration
		slowest        string
	}{
		{func(*findings) {}, 6 * time.Second, 121 * time.Second, "the entrance web"},
		{func(f *findings) { f.samples["web"] = traffic.Sample{Quiet: settle, Unproven: true} }, 121 * time.Second, 121 * time.Second, "no traffic to judge by"},
		{func(f *findings) { f.balancers.Waiting = "a peer" }, 126 * time.Second, 241 * time.Second, "a peer"},
		{func(f *findings) { f.pods = []*pods.Forecast{{Blocked: "the budget db"}} }, 5 * time.Minute, 5 * time.Minute, "the budget db"},
		{func(f *findings) { f.Deadlines.Deadline = f.Deadlines.Start.Add(time.Minute) }, 6 * time.Second, time.Minute, "the entrance web"},
	} {
		now := time.Now()
		f := &findings{
			Decisions: drain.Decisions{Deadlines: step.Deadlines{Start: now, Deadline: now.Add(5 * time.Minute)}},
			Parts: Parts{
				Mover: pods.NewMover(t.Context(), pods.Options{Client: new(kube.Client)}), Balancers: lbderegister.NewDryRun(t.Context(), lbderegister.Options{}),
			},
			entrances: []traffic.Entrance{{Name: "web", Settle: settle}}, samples: map[string]traffic.Sample{"web": {Quiet: 5 * time.Second}},
		}
		c.edit(f)
		expected, slowest := f.duration(f.quietIfPrompt)
		if slow, _ := f.duration(f.quietIfSlow); expected != c.expected || slow != c.slow || !strings.Contains(slowest, c.slowest) {
			t.Errorf("got %s to %s for %q, want %s to %s for %q", expected, slow, slowest, c.expected, c.slow, c.slowest)
		}
	}
}
