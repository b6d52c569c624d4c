//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
	"github.com/nodeagent/nodeagent/test/picture"
)

// TestDemo is make demo: the main job, narrated.
func TestDemo(t *testing.T) {
	if os.Getenv("NODEAGENT_DEMO") == "" {
		t.Skip("this is make demo; TestPoweroffBehindNLB is the same scenario as a test")
	}
	fmt.Printf("\nTwo real nodes serve 100 new connections a second behind a stand-in for an NLB,\n"+
		"which goes on sending for %s after a target is deregistered. Clients never retry.\n", lag)

	var results [2]load.Result
	var took [2]time.Duration
	var charts []picture.Run
	for i, title := range []string{"Without nodeagent", "With nodeagent"} {
		t.Run(title, func(t *testing.T) {
			fmt.Printf("\n%s\n  booting a cluster...\n", title)
			s := &stage{t: t, control: i == 0}
			stop := func() {}
			defer func() { stop() }()
			var poweroff time.Time
			var readings func() []tableReading
			results[i], took[i] = behindNLB(s, func(n *lab.Node, traffic *load.Generator) {
				readings = watchTable(n)
				t.Cleanup(func() { readings() })
				time.Sleep(leadIn*time.Second + 400*time.Millisecond) // so that the first second is whole
				stop, poweroff = narrate(s, n, traffic), time.Now()
			})
			charts = append(charts, runToDraw(title, poweroff, took[i], results[i], readings()))
		})
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "\n\twithout\twith nodeagent\t\n")
	fmt.Fprintf(table, "requests\t%d\t%d\t\n", results[0].Sent, results[1].Sent)
	fmt.Fprintf(table, "failed\t%d\t%d\t\n", results[0].Failed, results[1].Failed)
	fmt.Fprintf(table, "node off after\t%.1f s\t%.1f s\t\n\n", took[0].Seconds(), took[1].Seconds())
	if err := table.Flush(); err != nil || results[0].Failed == 0 || results[1].Failed > 0 {
		t.Errorf("want requests lost without the agent and none with it (%v)", err)
	}
	if t.Failed() {
		return
	}
	if err := os.WriteFile("../../dist/demo.svg", picture.Draw(charts...), 0o644); err != nil {
		t.Fatal(err)
	}
	fmt.Print("The picture of this run is dist/demo.svg\n\n")
}

var logLine = regexp.MustCompile(`msg=(?:"(.*?)"|(\S+))(?: step=(\S+))?`)

// narrate prints the agent's log as it grows, and the clients' counts every two seconds.
func narrate(s *stage, n *lab.Node, traffic *load.Generator) (stop func()) {
	began, done := time.Now(), make(chan struct{})
	say := func(who, what string) { fmt.Printf("  %5.1f s  %-10s  %s\n", time.Since(began).Seconds(), who, what) }
	say("you", "systemctl poweroff, on "+n.Name)
	shown, off := strings.Count(s.agentLog(n), "\n"), false
	var narrator sync.WaitGroup
	narrator.Go(func() {
		for tick := 1; ; tick++ {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
			lines := strings.Split(s.agentLog(n), "\n")
			for ; shown < len(lines)-1; shown++ {
				if parts := logLine.FindStringSubmatch(lines[shown]); parts != nil {
					say(cmp.Or(parts[3], "agent"), parts[1]+parts[2])
				}
			}
			if !off && n.IsOff() {
				off = true
				say(n.Name, "is off")
			}
			if counts := traffic.Counts(); tick%20 == 0 {
				say("clients", fmt.Sprintf("%d sent, %d failed", counts.Sent, counts.Failed))
			}
		}
	})
	return func() {
		close(done)
		narrator.Wait()
	}
}
