//go:build lab

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/picture"
)

const demoIntroduction = `
Three real nodes run workloads that were not changed for nodeagent:

  shop, api, canary   Deployments and a custom resource's ReplicaSet, behind
                      nginx on a host port and a HAProxy that lags %s
  resolver, queue     a DaemonSet and a StatefulSet, with in-cluster clients
  orders, reports     PostgreSQL, two servers each, under pgbench
  notes               an only replica, with a file in an emptyDir
  migrate             a Job that needs 30 s and has no retry

n1 runs a part of each, and is powered off. Clients never retry.
`

// TestDemo is make demo: the main job, narrated.
func TestDemo(t *testing.T) {
	if os.Getenv("NODEAGENT_DEMO") == "" {
		t.Skip("this is make demo; TestOrdinaryClusterPoweroff is the same scenario as a test")
	}
	fmt.Printf(demoIntroduction, lag)

	var runs []ordinaryRun
	var charts []picture.Run
	for i, title := range []string{"Without nodeagent", "With nodeagent"} {
		t.Run(title, func(t *testing.T) {
			fmt.Printf("\n%s\n  booting a cluster and starting its workloads...\n", title)
			c := (&stage{t: quiet{t}, control: i == 0}).startOrdinary(lab.Options{})
			readings := watchTable(c.leaving)
			t.Cleanup(func() { readings() })
			work := c.startWork()
			poweroff := time.Now()
			defer narrate(work)()
			run := work.powerOffAndCount(title, nil)
			runs = append(runs, run)
			charts = append(charts, runToDraw(title, poweroff, run.took, work.stopRequests(), readings()))
		})
	}
	if len(runs) < 2 {
		return
	}
	fmt.Printf("\n%s\n", lossTable(runs...))
	if !runs[0].lostAnything() || runs[1].lostAnything() {
		t.Error("want losses without the agent, and none with it")
	}
	if t.Failed() {
		return
	}
	if err := os.WriteFile("../../dist/demo.svg", picture.Draw(charts...), 0o644); err != nil {
		t.Fatal(err)
	}
	fmt.Print("The picture of this run is dist/demo.svg\n\n")
}

// quiet keeps the scenario's own log out of the narration, until something fails.
type quiet struct{ testing.TB }

func (q quiet) Logf(format string, args ...any) {
	if q.Failed() {
		q.TB.Logf(format, args...)
	}
}
