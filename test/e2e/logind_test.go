//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/test/lab"
)

// capMargin is what the agent adds to its timeout for logind's cap.
const capMargin = 10 * time.Second

func TestFaultKeeperKilledThenBothHang(t *testing.T) {
	s := startFaultStage(t, roomToAct)
	n := s.Node(1)
	n.Poweroff()
	s.signalOldest(n, "keeper", "SIGKILL")
	s.wantPromisesOnceOff(n)

	const timeout = 15 * time.Second
	n = s.Node(2)
	s.Kubectl("annotate", "node", n.Name, node.TimeoutAnnotation+"="+timeout.String())
	s.awaitCap(n, timeout+capMargin)
	s.signalOldest(n, "keeper", "SIGSTOP")
	capEnds := time.Now().Add(timeout + capMargin)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "started a replacement")
	s.signalOldest(n, "agent", "SIGSTOP")
	s.awaitOff(n)
	late := n.WaitOff(0).Sub(capEnds)
	t.Logf("with both hung, the node was off %s after logind's cap", late)
	if late < 0 {
		t.Error("something else than the cap ended it")
	}
	s.wantPromises(n, promises{unreported: true, offBy: capEnds, lossy: "the agent hung before it had moved the pod"})
}

func TestFaultLogindRestartsOrIsMissing(t *testing.T) {
	s := startFaultStage(t, faultOptions{settings: onDrainTaint})
	n := s.Node(1)
	for _, unit := range []string{"systemd-logind", "dbus"} {
		before := strings.Count(s.agentLog(n), "holding the shutdown delay lock")
		n.Run("systemctl", "restart", unit)
		s.eventually(patience, "a new lock after a restart of "+unit, func() error {
			return unless(strings.Count(s.agentLog(n), "holding the shutdown delay lock") > before, "not yet")
		})
		s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	}
	s.wantLog(n, "restarting systemd-logind")
	n.Poweroff()
	s.wantPromisesOnceOff(n)

	n = s.Node(2)
	n.Run("systemctl", "mask", "--now", "systemd-logind")
	const missing = "systemd-logind does not answer"
	if message := s.awaitProtection(n, api.ReasonNoLock); !strings.Contains(message, missing) {
		t.Errorf("the condition says %q", message)
	}
	s.onDaemonSet("rollout restart")
	s.awaitRollout()
	s.awaitLog(n, time.Minute, "taking over")
	s.eventually(time.Minute, "/readyz to name what is missing", func() error {
		text, err := n.TryRun("busybox", "wget", "-qO-", "http://127.0.0.1:10286/readyz")
		return unless(err == nil && strings.Contains(text, missing), "%q, %v", text, err)
	})
	s.wantLog(n, missing)
	s.Kubectl("taint", "node", n.Name, drainTaint+":PreferNoSchedule")
	s.awaitDrained(n)
	s.wantPromises(n, promises{comeBack: func() {
		s.Kubectl("taint", "node", n.Name, drainTaint+"-")
		n.Run("systemctl", "unmask", "systemd-logind")
		n.Run("systemctl", "start", "systemd-logind")
	}})
	s.awaitProtection(n, api.ReasonLockHeld)
}

func TestFaultCapLowered(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	n := s.Node(1)
	lower := func(file string, to time.Duration) {
		n.WriteFile("/etc/systemd/logind.conf.d/"+file, "[Login]\nInhibitDelayMaxSec="+to.String()+"\n")
		n.Run("systemctl", "kill", "--kill-whom=main", "--signal=SIGHUP", "systemd-logind")
	}
	lower("zzz-rival.conf", 2*time.Second)
	s.eventually(patience, "a drop-in that sorts after the rival's", func() error {
		_, err := n.ReadFile(inhibit.DefaultDropInDir + "/zz~nodeagent.conf")
		return err
	})
	s.awaitCap(n, s.timeout+capMargin)

	// No name of the agent's sorts after this one.
	const inForce = 45 * time.Second
	lower("~last.conf", inForce)
	t.Log(s.awaitProtection(n, api.ReasonCapTooLow))
	n.Poweroff()
	if drain := s.wantPromisesOnceOff(n); drain.Deadline.Sub(drain.Started) >= inForce {
		t.Errorf("the drain planned with %s under a cap of %s", drain.Deadline.Sub(drain.Started), inForce)
	}
}

func TestFaultObserveOnlyHoldsNothing(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 1})
	n := s.Node(1)
	s.Kubectl("-n", "kube-system", "create", "configmap", "nodeagent", "--from-literal=config.yaml=observeOnly: true")
	s.Apply(s.readFile("../../deploy/daemonset.yaml"))
	s.awaitRollout()
	s.awaitProtection(n, api.ReasonObserveOnly)
	s.awaitLocks(n)
	s.awaitCap(n, 5*time.Second)
	if got := accounting(n); got != "0 0" {
		t.Errorf("conntrack's accounting is %q", got)
	}
	// Somebody else's lock gives the agent until logind's cap to say what it heard.
	n.Run("systemd-run", "systemd-inhibit", "--what=shutdown", "--mode=delay", "--who=other", "sleep", "infinity")
	s.awaitLocks(n, "other")
	n.Poweroff()
	n.WaitOff(patience)
	s.wantLog(n, "the system is powering off")
	s.wantNoDrainSoFar()
}
