package metrics

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/telemetry/outcome"
	"github.com/nodeagent/nodeagent/test/prometheus"
)

var (
	idle   = State{Node: "n1", Version: "v1", Protection: api.Protection{Protected: true, Reason: api.ReasonLockHeld}}
	record = outcome.Record{Node: "n2", Trigger: "spot", Outcome: api.Incomplete, Ended: time.UnixMilli(1700000000250), Seconds: 1.5}
	busy   = State{
		Node: "n1", Version: "a\"b\\c\nd\xff", Protection: api.Protection{Reason: api.ReasonNoLock}, OutOfService: true,
		Drain: api.Drain{Started: time.Unix(1700000100, 0), Deadline: time.Unix(1700000400, 0), Steps: []api.Step{
			{Name: "cordon", State: step.StateDone}, {Name: "traffic", State: step.StateWaiting},
		}},
		Drains: map[string]int{"failed": 2}, Failures: map[string]int{SignalWebhook: 3}, Recent: []outcome.Record{record, record},
	}
)

func notZero(s State) (lines []string) {
	for line := range strings.SplitSeq(string(s.Page()), "\n") {
		if strings.HasPrefix(line, "nodeagent_") && !strings.HasSuffix(line, " 0") {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestAPageShowsTheState(t *testing.T) {
	if got, want := notZero(idle), []string{`nodeagent_build_info{node="n1",version="v1"} 1`, `nodeagent_shutdown_protected{node="n1"} 1`}; !slices.Equal(got, want) {
		t.Errorf("idle: got %q", got)
	}
	want := `nodeagent_build_info{node="n1",version="a\"b\\c\nd?"} 1
nodeagent_shutdown_unprotected{node="n1",reason="NoLock"} 1
nodeagent_out_of_service{node="n1"} 1
nodeagent_draining{node="n1"} 1
nodeagent_drain_start_timestamp_seconds{node="n1"} 1700000100
nodeagent_drain_deadline_timestamp_seconds{node="n1"} 1700000400
nodeagent_drain_waiting{node="n1",step="traffic"} 1
nodeagent_drains_total{node="n1",outcome="failed"} 2
nodeagent_signal_failures_total{node="n1",signal="webhook"} 3
nodeagent_recent_drain_end_timestamp_seconds{drained_node="n2",trigger="spot",outcome="incomplete"} 1700000000.25
nodeagent_recent_drain_duration_seconds{drained_node="n2",trigger="spot",outcome="incomplete"} 1.5`
	if got := strings.Join(notZero(busy), "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTheNodesOwnSeriesStartAtZero(t *testing.T) {
	for _, line := range notZero(busy) {
		series, _, _ := strings.Cut(line, "} ")
		if strings.Contains(series, "{node=") && !strings.Contains(series, "version=") && !bytes.Contains(idle.Page(), []byte(series+"} 0\n")) {
			t.Errorf("an idle agent lacks %s}", series)
		}
	}
}

func TestTheProcessIsMeasured(t *testing.T) {
	for _, name := range []string{"go_goroutines", "process_open_fds", "process_resident_memory_bytes", "process_start_time_seconds"} {
		if !regexp.MustCompile(`(?m)^` + name + ` [1-9]`).Match(idle.Page()) {
			t.Errorf("%s has no value", name)
		}
	}
}

func TestPromtoolAcceptsThePages(t *testing.T) {
	for _, s := range []State{idle, busy} {
		cmd := exec.Command(prometheus.Program(t, "promtool"), "check", "metrics")
		cmd.Stdin = bytes.NewReader(s.Page())
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
}

func find(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheManualAndTheQueriesAreInStepWithThePage(t *testing.T) {
	read := func(path string) string {
		content, err := os.ReadFile("../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	manual, alerts := read("docs/metrics.md"), read("deploy/monitoring/alerts.yaml")
	served := find(`# TYPE (\S+)`, string(idle.Page()))
	for _, name := range slices.Concat(served, find(`alert: (\w+)`, alerts), signals, outcomes, steps, reasons) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
	for _, name := range find(`\b((?:nodeagent|process|go)_\w+)`, manual+alerts+read("deploy/monitoring/dashboard.json")) {
		if !slices.Contains(served, name) {
			t.Errorf("%s is not served", name)
		}
	}
}
