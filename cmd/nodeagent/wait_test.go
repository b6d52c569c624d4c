package main

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/test/testnet"
)

// agentAfter starts a socket that gives the statuses in turn, and then the last for ever.
func agentAfter(t *testing.T, delay time.Duration, statuses ...api.Status) (dir string, asked *atomic.Int32) {
	if os.Getuid() != 0 {
		testnet.Lacks(t, "root, as the socket serves nobody else")
	}
	dir, asked = t.TempDir(), new(atomic.Int32)
	ended := make(chan struct{})
	t.Cleanup(func() { <-ended })
	time.AfterFunc(delay, func() {
		defer close(ended)
		_ = control.ServeSocket(t.Context(), dir, func(context.Context, control.Question) control.Answer {
			status := statuses[min(int(asked.Add(1)), len(statuses))-1]
			status.Node = "n1"
			return control.Answer{Status: &status}
		})
	})
	return dir, asked
}

func TestWaitAndUndo(t *testing.T) {
	back, draining := api.Status{State: api.InService}, api.Status{State: api.Draining}
	recovering := api.Status{State: api.InService, Recovering: "its pods"}
	for name, c := range map[string]struct {
		args     string
		statuses []api.Status
		code     int
		says     string
	}{
		"a reboot that has yet to begin": {"wait --timeout=4s", []api.Status{back, back, draining}, exitBadResult, "waiting for its drain"},
		"a node that comes back":         {"wait", []api.Status{recovering, recovering, back}, 0, "waiting for its pods"},
		"a clean drain":                  {"wait --for=drained", []api.Status{back, draining, {State: api.Out, Outcome: api.Drained}}, 0, "its drain to end"},
		"a failed drain":                 {"wait --for=drained", []api.Status{{State: api.Out, Outcome: api.Failed}}, exitBadResult, "ended as failed"},
		"an undo after a boot":           {"undo", []api.Status{back}, 0, "n1 is in service"},
		"an undo that hangs":             {"undo --timeout=3s", []api.Status{{State: api.Returning}}, exitBadResult, "timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, asked := agentAfter(t, 200*time.Millisecond, c.statuses...)
			if output, code := operate(t, dir, strings.Fields(c.args)...); code != c.code || !strings.Contains(output, c.says) || int(asked.Load()) < len(c.statuses) {
				t.Errorf("it exited with %d after %d questions: %s", code, asked.Load(), output)
			}
		})
	}
}
