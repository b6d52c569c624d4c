//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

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
		const takes = 80 * time.Millisecond
		clients := map[string]*load.Steady{
			"HTTP/1.1 through the node": load.StartSteady(balancer, 80, false, takes),
			"HTTP/2 through the node":   load.StartSteady(balancer, 80, true, takes),
			"HTTP/1.1 to its pod":       load.StartSteady(pod, 10, false, takes),
			"HTTP/2 to its pod":         load.StartSteady(pod, 10, true, takes),
		}
		for _, steady := range clients {
			s.t.Cleanup(func() { steady.Stop() })
		}
		time.Sleep(2 * time.Second)

		s.wantOffWithin(s.powerOff(n, wholeDrain), noTimer)
		for _, steady := range clients {
			go steady.Stop() // in a control, each waits for its timeouts
		}
		for name, steady := range clients {
			result := steady.Stop()
			s.t.Logf("%s: %s", name, result)
			s.wantSpared(name, unless(result.Failed == 0, "%d requests failed", result.Failed))
		}
		if !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
		}
	})
}
