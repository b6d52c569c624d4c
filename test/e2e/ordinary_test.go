//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// ordinaryRun is what one power-off of the ordinary cluster's node cost.
type ordinaryRun struct {
	name string
	// lingered is the part of took after the node's last request.
	took, lingered time.Duration
	losses         []workloadLoss
	// drain is the agent's report, and empty in a control.
	drain api.Drain
}

// powerOffAndCount runs first, if that is not nil, then powers the node off. It returns with the node back in service.
func (w *ordinaryWork) powerOffAndCount(name string, first func()) ordinaryRun {
	w.t.Helper()
	began := time.Now()
	if first != nil {
		first()
	}
	w.leaving.Poweroff()
	run := ordinaryRun{name: name, took: w.leaving.WaitOff(6 * time.Minute).Sub(began)}
	time.Sleep(aftermath)
	if !w.control {
		record, err := readJournal(w.leaving)
		if err != nil || record.Last == nil {
			w.t.Fatalf("the journal has no report of the drain: %+v, %v", record, err)
		}
		run.drain = *record.Last
	}
	run.losses = w.countLosses()
	run.lingered = began.Add(run.took).Sub(w.lastServed)
	return run
}

func (r ordinaryRun) lostAnything() bool {
	return slices.ContainsFunc(r.losses, func(l workloadLoss) bool { return l.lost > 0 })
}

// lossTable has a column for each run.
func lossTable(runs ...ordinaryRun) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	row := func(title string, cell func(ordinaryRun) string) {
		for _, run := range runs {
			title += "\t" + cell(run)
		}
		fmt.Fprintln(table, title)
	}
	row("Lost", func(r ordinaryRun) string { return r.name })
	for i, loss := range runs[0].losses {
		row(loss.workload+": "+loss.things, func(r ordinaryRun) string { return fmt.Sprintf("%d of %d", r.losses[i].lost, r.losses[i].of) })
	}
	row("Node off after", func(r ordinaryRun) string { return fmt.Sprintf("%.1f s", r.took.Seconds()) })
	row("After its last request", func(r ordinaryRun) string {
		if r.drain.Outcome == "" {
			return "-"
		}
		return fmt.Sprintf("%.1f s", r.lingered.Seconds())
	})
	row("Outcome", func(r ordinaryRun) string {
		if r.drain.Outcome == "" {
			return "-"
		}
		return string(r.drain.Outcome)
	})
	_ = table.Flush() // a strings.Builder takes every write
	return text.String()
}

// Any of the three runs can be picked with -run. The agent is compared with the controls that ran.
func TestOrdinaryClusterPoweroff(t *testing.T) {
	var runs []ordinaryRun
	control := func(name string, options lab.Options, first func(*ordinaryCluster)) {
		t.Run(name, func(t *testing.T) {
			c := (&stage{t: t, control: true}).startOrdinary(options)
			run := c.startWork().powerOffAndCount(name, func() { first(c) })
			runs = append(runs, run)
			if !run.lostAnything() {
				t.Error("the control lost nothing, so the scenario proves nothing")
			}
		})
	}
	control("kubectl drain", lab.Options{}, func(c *ordinaryCluster) {
		c.Kubectl("drain", c.leaving.Name, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=3m")
	})
	control("graceful shutdown", lab.Options{KubeletExtra: gracefulShutdown}, func(c *ordinaryCluster) {
		if locks := c.leaving.Run("systemd-inhibit", "--list", "--no-legend"); !strings.Contains(locks, "kubelet") {
			c.t.Fatalf("kubelet would not delay the shutdown: the locks are %q", locks)
		}
	})
	t.Run("agent", func(t *testing.T) {
		run := (&stage{t: t}).startOrdinary(lab.Options{}).startWork().powerOffAndCount("agent", nil)
		controls := runs
		runs = append(runs, run)
		wantNoHarm(t, run, controls)
	})
	if len(runs) > 0 {
		t.Log("\n" + lossTable(runs...))
	}
}

func wantNoHarm(t testing.TB, agent ordinaryRun, controls []ordinaryRun) {
	t.Helper()
	t.Logf("%s; notes: %q", agent.drain.Summary(), agent.drain.Notes)
	for i, loss := range agent.losses {
		// Every Service has another endpoint or can get one, and the Job has the time that it needs.
		if loss.lost > 0 || loss.of == 0 {
			t.Errorf("%s lost %d of %d %s, want none", loss.workload, loss.lost, loss.of, loss.things)
		}
		for _, control := range controls {
			if theirs := control.losses[i].lost; loss.lost > theirs {
				t.Errorf("%s lost more %s than with %s: %d against %d", loss.workload, loss.things, control.name, loss.lost, theirs)
			}
		}
	}
	switch drained := agent.drain.Outcome == api.Drained; {
	case drained && agent.lostAnything():
		t.Error("the outcome is drained, though something was lost")
	case !drained && !agent.lostAnything():
		t.Errorf("the outcome is %s, though nothing was lost", agent.drain.Outcome)
	}
	// The work takes well under a minute. An entrance that never falls quiet takes the settle time, or until the deadline.
	const settle = 120 * time.Second
	if agent.took >= settle {
		t.Errorf("the node was held for %s: a timer held it, such as one for the scraped exporter, and not its work", agent.took)
	}
}
