//go:build lab

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
)

func soakCycles(t *testing.T) int {
	text := os.Getenv("NODEAGENT_SOAK")
	if text == "" {
		t.Skip("set NODEAGENT_SOAK to a number of cycles")
	}
	cycles, err := strconv.Atoi(text)
	if err != nil || cycles < 3 {
		t.Fatalf("NODEAGENT_SOAK is %q: write a number of cycles, at least 3", text)
	}
	return cycles
}

func startSoakStage(t *testing.T, nodes int) *faultStage {
	return startFaultStage(t, faultOptions{
		cluster: lab.Options{Nodes: nodes}, web: app{on: []int{1}}, settings: onTaint,
		lag: time.Second, quietFloor: time.Second, slowFor: 500 * time.Millisecond,
	})
}

// soakTally checks each drain as it ends, and sums them up.
type soakTally struct {
	*faultStage
	began         time.Time
	drains, moved int
}

func (s *soakTally) count(n *lab.Node) {
	s.t.Helper()
	drain := s.wantHonestReport(n, promises{})
	s.wantOffInTime(n, promises{}, drain)
	s.wantBudgetsHeld(n, drain)
	s.checked[n.Name] = time.Now()
	s.drains++
	for _, step := range drain.Steps {
		if count, _, _ := strings.Cut(step.Text, " "); step.Name == "pods" {
			moved, _ := strconv.Atoi(count)
			s.moved += moved
		}
	}
}

func (s *soakTally) end() {
	s.t.Helper()
	s.t.Logf("%d cycles of %s each moved %d pods", s.drains, (time.Since(s.began) / time.Duration(s.drains)).Round(100*time.Millisecond), s.moved)
	s.awaitReady("web", 1)
	wantNoLoss(s.t, s.traffic.Stop())
}

// Of three nodes in rotation, one drains, one takes its pod, and one boots.
func TestSoakPowerOffAndBoot(t *testing.T) {
	cycles := soakCycles(t)
	s := &soakTally{faultStage: startSoakStage(t, 3), began: time.Now()}
	wantBack := func(n *lab.Node) {
		n.WaitReady()
		s.wantAllUndone(n, promises{})
	}
	for cycle := range cycles {
		n := s.Node(1 + cycle%3)
		wantBack(s.Node(1 + (cycle+1)%3))
		s.shutDown(n)
		s.count(n)
		n.PowerOn()
	}
	for _, n := range s.Nodes() {
		wantBack(n)
	}
	s.end()
}

// Each roll is three cycles.
func TestSoakRollTheOrdinaryCluster(t *testing.T) {
	cycles := soakCycles(t)
	c := (&stage{t: t}).startOrdinary(lab.Options{})
	c.bootWhenOff()
	for done := 0; done < cycles && !t.Failed(); done += len(c.Nodes()) {
		c.rollUnderLoad()
	}
}

// soakAllowances are by how much each of an agent's figures may differ without counting as growth.
var soakAllowances = map[string]float64{"go_goroutines": 4, "process_open_fds": 2, "process_resident_memory_bytes": 4 << 20}

func (s *stage) agentFigures(n *lab.Node) map[string]float64 {
	s.t.Helper()
	figures := map[string]float64{}
	for line := range strings.Lines(n.Run("busybox", "wget", "-qO-", "http://127.0.0.1:10286/metrics")) {
		fields := strings.Fields(line)
		if name, _, _ := strings.Cut(fields[0], "{"); soakAllowances[name] > 0 {
			figures[name], _ = strconv.ParseFloat(fields[len(fields)-1], 64)
		}
	}
	for name := range soakAllowances {
		if figures[name] == 0 {
			s.t.Fatalf("the agent on %s gives no %s", n.Name, name)
		}
	}
	return figures
}

// Two nodes take turns, so that each drain has the pod to move. Growth counts from a fifth of the way in.
func TestSoakDrainAndUndo(t *testing.T) {
	cycles := soakCycles(t)
	s := &soakTally{faultStage: startSoakStage(t, 2), began: time.Now()}
	// The table would keep the gaps of earlier cycles for two minutes, and the agent would rightly
	// wait ever longer for traffic that has paused before. The setting is each node's own.
	for _, n := range s.Nodes() {
		n.Run("sh", "-c", "echo 5 > /proc/sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait")
	}
	early, pids := map[*lab.Node]map[string]float64{}, map[*lab.Node]string{}
	for cycle := range cycles {
		n := s.Node(1 + cycle%2)
		withdraw := s.requestDrain(n)
		s.awaitReport(n)
		s.count(n)
		withdraw()
		s.wantAllUndone(n, promises{})
		if early[n] == nil && cycle >= cycles/5 {
			early[n], pids[n] = s.agentFigures(n), agentPID(n)
		}
	}
	s.end()
	for n, before := range early {
		if agentPID(n) != pids[n] {
			t.Errorf("the agent on %s has restarted, which would hide any growth", n.Name)
		}
		for name, after := range s.agentFigures(n) {
			t.Logf("%s on %s went from %.0f to %.0f", name, n.Name, before[name], after)
			if after > before[name]+soakAllowances[name] {
				t.Errorf("%s on %s has grown by more than %.0f", name, n.Name, soakAllowances[name])
			}
		}
	}
}
