//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/test/lab"
)

// gracefulShutdown has kOps's default periods.
const (
	gracefulShutdown = "shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s"
	gracefulPeriod   = 30 * time.Second
)

func (s *faultStage) installTurningKubeletOff() {
	s.t.Helper()
	s.installRelease(`, "kubelet": {"turnOffGracefulShutdown": true}`, `, "kubelet": {"configDir": "`+lab.KubeletDropInDir+`"}`)
}

func TestFaultKubeletGracefulShutdown(t *testing.T) {
	options := faultOptions{cluster: lab.Options{KubeletExtra: gracefulShutdown}}
	// The balancer's health checks take this long to find a dead node.
	const untilFoundDead = 6 * time.Second

	t.Run("control", func(t *testing.T) {
		s := (&stage{t: t, control: true}).forFaults(options)
		s.powerOff(s.Node(1), wholeDrain)
		time.Sleep(untilFoundDead - aftermath)
		result := s.traffic.Stop()
		t.Logf("without the agent: %s", result)
		if result.Failed == 0 {
			t.Error("the control lost no request")
		}
	})

	t.Run("with no hook", func(t *testing.T) {
		s := startFaultStage(t, options)
		n := s.Node(1)
		if message := s.awaitProtection(n, api.ReasonKubeletGracefulShutdown); !strings.Contains(message, "default/web-") ||
			!strings.Contains(s.eventsFor("KubeletGracefulShutdown"), "hold-pods.yaml") {
			t.Errorf("want the pod in the condition, and the fix in an Event, got %q", message)
		}
		s.powerOff(n, wholeDrain)
		off := n.WaitOff(0)
		time.Sleep(untilFoundDead - aftermath)
		result := s.traffic.Stop()
		t.Logf("with both: %s", result)
		for _, request := range result.Requests {
			if !request.OK() && request.End.After(off) {
				t.Errorf("a request was still sent to the node as it went off: %v", request.Err)
				break
			}
		}
		s.wantLog(n, "asked to stop in a shutdown: finishing the drain first", "outcome=incomplete")
		if record, err := readJournal(n); err != nil || len(record.Removals) == 0 || record.Last == nil {
			t.Errorf("want the target removed and a report, got %+v, %v", record, err)
		} else {
			t.Logf("%s; notes: %q", record.Last.Summary(), record.Last.Notes)
		}
	})

	t.Run("turned off", func(t *testing.T) {
		bands := lab.Options{KubeletExtra: "shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 30}]"}
		s := (&stage{t: t}).installedBy(faultOptions{cluster: bands}, (*faultStage).installTurningKubeletOff)
		n := s.Node(1)
		s.awaitLog(n, time.Minute, "restarted kubelet")
		s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
		s.awaitProtection(n, api.ReasonLockHeld)
		n.Poweroff()
		s.wantPromisesOnceOff(n)
		s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	})
}
