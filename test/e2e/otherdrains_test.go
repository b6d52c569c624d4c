//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

func (s *stage) kubectlDrain(n *lab.Node, timeout time.Duration) error {
	began := time.Now()
	_, err := s.TryKubectl("drain", n.Name, "--ignore-daemonsets", fmt.Sprint("--timeout=", timeout))
	s.t.Logf("the kubectl drain took %s, and finished: %t", time.Since(began).Round(100*time.Millisecond), err == nil)
	return err
}

// awaitDrainUndone waits until the node takes pods again, and web has one pod that its ReplicaSet owns.
func (s *stage) awaitDrainUndone(n *lab.Node) {
	s.t.Helper()
	s.awaitNoMarks(n)
	s.awaitReady("web", 1)
	s.eventually(time.Minute, "the cordon and the agent's budgets to go", func() error {
		budgets, all := s.Kubectl("get", "pdb", "-o", "name"), s.pods("")
		cordoned := s.node(n).Spec.Unschedulable
		return unless(!cordoned && len(all) == 1 && !strings.Contains(budgets, "nodeagent"), "cordoned: %t; %d pods; budgets: %s", cordoned, len(all), budgets)
	})
}

func TestOtherDrainsWithOneReplicaAndABudget(t *testing.T) {
	scenario := func(s *stage, timeout time.Duration) (load.Result, error) {
		s.start(lab.Options{})
		s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}})
		s.budget("web", "web", "minAvailable: 1")
		balancer := s.labelBalancer(3*time.Second, healthChecks())
		s.installAgent("triggers: {cordon: true}", nil)

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		if s.Kubectl("cordon", s.Node(1).Name); !s.control {
			s.awaitLog(s.Node(1), patience, "started a replacement") // kubectl refuses a pod with no controller
		}
		err := s.kubectlDrain(s.Node(1), timeout)
		if !s.control {
			s.awaitLog(s.Node(1), wholeDrain, drainedCleanly)
			s.Kubectl("uncordon", s.Node(1).Name)
			s.awaitDrainUndone(s.Node(1))
		}
		return traffic.Stop(), err
	}
	t.Run("control", func(t *testing.T) {
		if _, err := scenario(&stage{t: t, control: true}, 12*time.Second); !strings.Contains(fmt.Sprint(err), "disruption budget") {
			t.Errorf("want the budget to block kubectl, got %v", err)
		}
	})
	t.Run("agent", func(t *testing.T) {
		result, err := scenario(&stage{t: t}, wholeDrain)
		if err != nil {
			t.Errorf("want kubectl to finish, got %v", err)
		}
		wantNoLoss(t, result)
	})
}

// The replacements take longer to start than the settle time.
func TestOtherDrainsWithNoBudgetAndTheHook(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		for i, name := range []string{"web", "rare"} {
			s.deploy(app{name: name, nodePorts: []int32{webPort + int32(i)}, edit: func(d *appsv1.Deployment) {
				withPreStopHook(d, time.Minute)
				slowStart(&d.Spec.Template, 12*time.Second)
			}})
		}
		s.onlyOn(1, func() {
			s.Kubectl("scale", "deployment", "web", "rare", "--replicas=1")
			s.awaitReady("web", 1)
			s.awaitReady("rare", 1)
		})
		s.installAgent("{triggers: {cordon: true}, preStop: {settle: 6s}}", nil)

		through := func(port int) string { return fmt.Sprint(s.Node(2).IP, ":", port) }
		s.awaitServing(through(webPort + 1))
		dense := s.startLoad(load.Options{Addr: through(webPort)})
		sparse := load.Start(load.Options{Addr: through(webPort + 1), Rate: 1.0 / 8, SlowEvery: -1})
		if err := s.kubectlDrain(s.Node(1), wholeDrain); err != nil {
			s.t.Errorf("want kubectl to finish, got %v", err)
		}
		s.awaitReady("web", 1)
		s.awaitReady("rare", 1)
		time.Sleep(time.Second)
		s.t.Logf("the sparse client: %s", sparse.Stop())
		return total(dense, sparse)
	})
}

func TestOtherDrainsStartAndAreUndone(t *testing.T) {
	const named, other = "ToBeDeletedByClusterAutoscaler", "example.com/other"
	s := &stage{t: t}
	s.start(lab.Options{})
	s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}, edit: func(d *appsv1.Deployment) { slowStart(&d.Spec.Template, 10*time.Second) }})
	s.budget("web", "web", "minAvailable: 1")
	balancer := s.labelBalancer(2*time.Second, healthChecks())
	s.installAgent("triggers: {cordon: true, taints: ["+named+"]}", nil)
	traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})

	home := func() *lab.Node {
		if s.pods("app=web")[0].Spec.NodeName == s.Node(1).Name {
			return s.Node(1)
		}
		return s.Node(2)
	}
	taint := func(n *lab.Node, key string) { s.Kubectl("taint", "node", n.Name, key+":NoSchedule") }
	untaint := func(n *lab.Node, key string) { s.Kubectl("taint", "node", n.Name, key+"-") }

	// The control.
	taint(s.Node(1), other)
	time.Sleep(3 * time.Second)
	if strings.Contains(s.agentLog(s.Node(1)), "draining the node") {
		t.Error("want no drain for a taint that the settings do not name")
	}
	untaint(s.Node(1), other)

	for _, c := range []struct {
		byTaint bool
		// undoAt is the line of the log at which the mark is removed.
		undoAt string
		moves  bool
	}{
		{byTaint: false, undoAt: "started a replacement"},
		{byTaint: true, undoAt: "started a replacement"},
		{byTaint: false, undoAt: "took a pod out of its Services", moves: true},
		{byTaint: true, undoAt: drainedCleanly, moves: true},
	} {
		n, pod := home(), s.pods("app=web")[0].Name
		earlier := len(s.agentLog(n))
		await := func(text string) {
			s.eventually(wholeDrain, fmt.Sprintf("%q in %+v", text, c), func() error {
				return unless(strings.Contains(s.agentLog(n)[earlier:], text), "not yet")
			})
		}
		if c.byTaint {
			taint(n, named)
			await(c.undoAt)
			untaint(n, named)
		} else {
			s.Kubectl("cordon", n.Name)
			await(c.undoAt)
			s.Kubectl("uncordon", n.Name)
		}
		await("the node is back in service")
		s.awaitDrainUndone(n)
		if moved := s.pods("app=web")[0].Name != pod; moved != c.moves {
			t.Errorf("want %+v, but the pod moved: %t", c, moved)
		}
		time.Sleep(aftermath) // the balancer takes the node back
	}
	wantNoLoss(t, traffic.Stop())
}
