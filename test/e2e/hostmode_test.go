//go:build lab

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/test/lab"
)

var hostUnits = []string{"nodeagent.service", "nodeagent-keeper.service", "nodeagent-stop.service"}

// startInHostMode installs the chart's permissions, and the units on each node.
func startInHostMode(t *testing.T) *faultStage {
	t.Helper()
	return (&stage{t: t}).installedBy(faultOptions{}, func(s *faultStage) {
		s.installRelease("", `, "hostMode": true, "daemonSet": false`)
		for _, n := range s.Nodes() {
			s.installUnits(n)
			t.Cleanup(func() {
				if t.Failed() || os.Getenv("NODEAGENT_LAB_KEEP_LOGS") != "" {
					t.Logf("the units on %s:\n%s", n.Name, n.Journal("-u", "nodeagent*"))
				}
			})
		}
	})
}

func (s *faultStage) installUnits(n *lab.Node) {
	s.t.Helper()
	s.configureHost(n, s.quickSettings(""), s.aws.Env())
	n.WriteFile("/usr/bin/nodeagent", s.readFile("../../bin/nodeagent"))
	// On a real host, units and pods read the same boot ID. The lab's stand-in for it does not reach pods.
	const bootID = "/proc/sys/kernel/random/boot_id"
	n.WriteFile("/etc/pods-boot-id", s.readFile(bootID))
	for _, unit := range hostUnits {
		n.WriteFile("/etc/systemd/system/"+unit+".d/lab.conf", "[Service]\nBindReadOnlyPaths=/etc/pods-boot-id:"+bootID+"\n")
		n.WriteFile("/etc/systemd/system/"+unit, s.readFile("../../systemd/"+unit))
	}
	n.Run("systemctl", "enable", "--now", "nodeagent")
}

func (s *stage) awaitJournal(n *lab.Node, unit, text string) {
	s.t.Helper()
	s.eventually(time.Minute, fmt.Sprintf("%s to log %q", unit, text), func() error {
		return unless(strings.Contains(n.Journal("-u", unit), text), "not yet")
	})
}

func bypassLogind(n *lab.Node) {
	_, _ = n.TryRun("systemctl", "--no-block", "start", "poweroff.target") // the node may go off before it answers
}

// TestFaultControl is its control.
func TestHostModePoweroff(t *testing.T) {
	s := startInHostMode(t)
	n := s.Node(1)
	n.WriteFile("/etc/systemd/system/nodeagent.service.d/quick.conf", "[Service]\nWatchdogSec=3\n")
	n.Run("systemctl", "daemon-reload")
	n.Run("systemctl", "restart", "nodeagent")
	time.Sleep(4 * time.Second)
	if log := n.Journal("-u", "nodeagent"); strings.Contains(log, "Watchdog timeout") {
		t.Errorf("the watchdog was not fed:\n%s", log)
	}
	n.Poweroff()
	s.awaitJournal(n, "nodeagent", "started a replacement")
	n.Run("systemctl", "kill", "--signal=SIGSTOP", "nodeagent")
	s.wantPromisesOnceOff(n)
	s.awaitJournal(n, "nodeagent", "Watchdog timeout")
	s.awaitJournal(n, "nodeagent", "resuming the drain from the journal")

	// The way to a DaemonSet: its pod stands by until the unit has gone.
	s.installRelease("", `, "hostMode": true`)
	s.awaitRollout()
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName, inhibit.KeeperName, inhibit.StandbyName)
	n.Run("systemctl", "disable", "--now", "nodeagent")
	n.Run("systemctl", "stop", "nodeagent-keeper")
	s.awaitLog(n, time.Minute, "taking over")
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	bypassLogind(n) // the stop unit serves a pod too
	s.wantPromisesOnceOff(n)
}

func TestHostModeShutdownBypassesLogind(t *testing.T) {
	s := startInHostMode(t)
	n := s.Node(1)
	n.Run("systemctl", "restart", "nodeagent-stop")
	s.wantNoDrainSoFar()
	bypassLogind(n)
	s.wantPromisesOnceOff(n)
	s.awaitJournal(n, "nodeagent-stop", "the agent is done")

	uninstall := []string{"nodeagent", "uninstall", "--node", n.Name, "--kubeconfig", "/etc/nodeagent/kubeconfig"}
	n.Run(append([]string{"systemctl", "disable", "--now"}, hostUnits...)...)
	n.Run(append([]string{"sh", "-ac", `. /etc/nodeagent/env; exec "$@"`, "sh"}, uninstall...)...)
	s.wantNothingLeft(n, "0 0")
	s.awaitLocks(n)
	s.awaitCap(n, 5*time.Second)

	// The control has the agent and its locks, and lacks only the stop unit.
	n = s.Node(2)
	n.Run("systemctl", "stop", "nodeagent-stop")
	wantNoLoss(t, s.takeTraffic())
	bypassLogind(n)
	n.WaitOff(wholeDrain)
	time.Sleep(aftermath)
	result := s.traffic.Stop()
	t.Logf("without the stop unit: %s", result)
	if result.Failed == 0 {
		t.Error("the control lost no request, so the scenario proves nothing")
	}
}
