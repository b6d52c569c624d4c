package cli

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/fleet"
)

// busyStatus has extra in every text.
func busyStatus(extra string) api.Status {
	began := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	drain := &api.Drain{Trigger: "shutdown", Reason: "off" + extra, Started: began, Deadline: began.Add(5 * time.Minute), Notes: []string{"a note" + extra}}
	for _, name := range strings.Fields("cordon turn check label deregister pods volumes traffic tidy close") {
		s := api.Step{Name: name + extra, State: step.StateDone, Started: began, Ended: began.Add(time.Second)}
		if name == "pods" || name == "traffic" {
			s.State, s.Ended, s.Text = step.StateWaiting, time.Time{}, strings.Repeat("shop/checkout-7d9f8b6c5-x2k4p (the budget checkout); ", 4)+extra
		}
		drain.Steps = append(drain.Steps, s)
	}
	s := api.Status{
		Node: "ip-10-0-12-34.eu-west-1.compute.internal" + extra, Time: began.Add(42 * time.Second), State: api.Draining, Drain: drain,
		HeldBy: []api.Hold{{Reason: "the system is powering off" + extra}}, Stale: extra, Message: extra,
	}
	for i := range 30 {
		s.Balancers = append(s.Balancers, api.BalancerProgress{Name: fmt.Sprint("k8s-shop-checkout-", i, extra), Targets: 2, Left: 1, Error: extra})
		s.Entrances = append(s.Entrances, api.EntranceProgress{
			Name: fmt.Sprint("shop/checkout NodePort 3008", i, extra), InUse: 3, Trend: []int{900, 400, 3, 0, -1}, Waiting: "new connections to stop" + extra,
		})
		s.Pods = append(s.Pods, api.PodProgress{
			Namespace: "shop", Name: fmt.Sprint("checkout-7d9f8b6c5-x2k4p", i, extra), Method: "replace first" + extra, Waiting: "the budget checkout" + extra,
		})
	}
	return s
}

var ownSequences = regexp.MustCompile(`\r|\x1b\[(\d+[mA]|J|\?7[hl])`)

func terminal(out *strings.Builder, width, height int) *Screen {
	return &Screen{Out: out, Size: func() (int, int) { return width, height }}
}

func TestNoTextCanActOnTheTerminal(t *testing.T) {
	const controls = "\x1b]0;title\a\x1b[2J\u009b31m\b\x7f\u202e\x9b"
	status := busyStatus(controls)
	var piped, drawn strings.Builder
	for _, screen := range []*Screen{{Out: &piped}, terminal(&drawn, 200, 500)} {
		screen.Status(status)
		screen.Follow(status)
		screen.Cluster([]api.Status{status})
		screen.FollowCluster([]api.Status{status})
	}
	Report(&piped, status.Node, *status.Drain)
	if err := JSON(&piped, status, true); err != nil {
		t.Fatal(err)
	}
	all := piped.String() + HarmlessLines(controls) + ownSequences.ReplaceAllString(drawn.String(), "")
	if at := strings.IndexFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); at >= 0 || !utf8.ValidString(all) {
		t.Errorf("a control character got through: %.60q", all[max(at, 0):])
	}
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	const text = "a\u009b\U000e0001é\n<"
	var out strings.Builder
	var back string
	if err := JSON(&out, text, false); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != text {
		t.Errorf("%q came back as %q", out.String(), back)
	}
}

func TestTheLiveViewFitsTheTerminal(t *testing.T) {
	for _, size := range [][2]int{{80, 24}, {80, 50}, {60, 10}, {200, 60}} {
		var out strings.Builder
		terminal(&out, size[0], size[1]).Follow(busyStatus(""))
		text := ownSequences.ReplaceAllString(out.String(), "")
		lines := strings.Split(text, "\n")
		t.Log("\n" + text)
		if len(lines) > size[1] {
			t.Errorf("%d lines in %v", len(lines), size)
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > size[0] {
				t.Errorf("too wide for %v: %s", size, line)
			}
		}
		for _, want := range []string{"4m18s left", "Balancers", "█▄▂▁", "Pods", "the budget checkout"} {
			if size[1] >= 24 && !strings.Contains(text, want) {
				t.Errorf("%v lacks %q", size, want)
			}
		}
	}
}

func TestPlainOutputHasALineForEachChange(t *testing.T) {
	var out strings.Builder
	screen, status := &Screen{Out: &out}, busyStatus("")
	screen.Follow(status)
	out.Reset()
	status.Time, status.Drain.Steps[5].Detail = status.Time.Add(time.Minute), "a count"
	screen.Follow(status)
	status.Drain.Steps[5].Text = "something else"
	screen.Follow(status)
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.HasSuffix(got, "pods: waiting for something else\n") {
		t.Errorf("got %q", got)
	}
}

func TestTheRollsTableFitsAndShowsTheNodesThatAreOut(t *testing.T) {
	p := fleet.Progress{MaxOut: 2}
	for i := range 200 {
		m := fleet.Member{Node: fmt.Sprintf("ip-10-0-12-%d.eu-west-1.compute.internal", i), Zone: "eu-west-1a", Phase: fleet.Pending}
		if i < 120 {
			m.Phase, m.Seconds = fleet.Done, 95
		} else if i < 122 {
			m.Phase, m.Seconds, m.Message = fleet.Draining, 12, strings.Repeat("pods: waiting for shop/checkout \x1b[2J", 9)
		}
		p.Nodes = append(p.Nodes, m)
	}
	var out strings.Builder
	terminal(&out, 80, 24).FollowRoll(p, p.Nodes[121])
	text := ownSequences.ReplaceAllString(out.String(), "")
	lines := strings.Split(text, "\n")
	t.Log("\n" + text)
	if len(lines) > 24 || slices.ContainsFunc(lines, func(line string) bool { return utf8.RuneCountInString(line) > 80 }) || strings.Contains(text, "\x1b") {
		t.Error("it does not fit 80 by 24, or acts on the terminal")
	}
	for _, want := range []string{"12-120 ", "12-121 ", "120 of 200 done, 2 out"} {
		if !strings.Contains(text, want) {
			t.Errorf("it lacks %q", want)
		}
	}
}
