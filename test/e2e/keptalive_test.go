//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// keepAlive starts so many clients of HTTP/1.1, and of HTTP/2. They each make a dozen requests a second.
func (s *stage) keepAlive(name, addr string, clients int) (wantSpared func()) {
	const takes = 80 * time.Millisecond
	all := map[string]*load.Steady{"HTTP/1.1 " + name: load.StartSteady(addr, clients, false, takes), "HTTP/2 " + name: load.StartSteady(addr, clients, true, takes)}
	for _, steady := range all {
		s.t.Cleanup(func() { steady.Stop() })
	}
	return func() {
		s.t.Helper()
		for name, steady := range all {
			result := steady.Stop()
			s.t.Logf("%s: %s", name, result)
			s.wantSpared(name, unless(result.Failed == 0, "%d requests failed", result.Failed))
		}
	}
}

// The backend dies at once on SIGTERM, and its clients never open a connection unless they must.
func TestKeptAliveClientsAreAskedToLeave(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		n := s.Node(1)
		s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}})
		s.runWorkloads(workloadSpec{name: "leaving", on: []int{1}})
		balancer := s.labelBalancer(lag, healthChecks()).Addr().String()
		s.installAgent("", nil)
		s.enterThrough(s.Node(2))
		s.awaitServing(balancer)
		pod := s.servingAddr("leaving")

		// The balancer gives the node half of its 80.
		throughNode, toPod := s.keepAlive("through the node", balancer, 80), s.keepAlive("to its pod", pod, 10)
		time.Sleep(2 * time.Second)

		s.wantOffWithin(s.powerOff(n, wholeDrain), noTimer)
		throughNode()
		toPod()
		if !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
		}
	})
}
