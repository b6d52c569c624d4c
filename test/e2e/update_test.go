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

// sampleLocks asks logind for its locks over and over while do runs.
func (s *stage) sampleLocks(n *lab.Node, do func()) (samples, unlocked int) {
	s.t.Helper()
	n.Run("systemd-run", "--unit=sampler", "sh", "-c", "while sleep 0.01; do busctl call "+askLogind+"ListInhibitors; done > /run/samples")
	do()
	n.Run("systemctl", "stop", "sampler")
	for line := range strings.Lines(n.Run("cat", "/run/samples")) {
		if samples++; !strings.Contains(line, `"nodeagent`) {
			unlocked++
		}
	}
	return samples, unlocked
}

func TestFaultDaemonSetUpdated(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	n := s.Node(1)
	s.awaitRollout()
	update := func() {
		s.onDaemonSet("rollout restart")
		s.awaitRollout()
		s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	}
	samples, unlocked := s.sampleLocks(n, update)
	t.Logf("as shipped, %d of %d samples show no lock", unlocked, samples)
	if unlocked > 0 || samples < 20 {
		t.Error("want a lock in each of many samples")
	}
	s.wantLog(n, "standing by", "taking over")

	s.onDaemonSet("patch", "-p", `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 2}}}}`)
	samples, unlocked = s.sampleLocks(n, update)
	t.Logf("with no surge, %d of %d samples show no lock", unlocked, samples)
	if unlocked == 0 {
		t.Error("the control shows no gap, so the samples prove nothing")
	}
	s.wantNoDrainSoFar()

	// A new agent that cannot lock must not replace one that can.
	s.onDaemonSet("patch", "-p", `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}}}`)
	s.onDaemonSet("set env", "--containers=agent", "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nonexistent")
	s.eventually(time.Minute, "the new pod's probe to fail", func() error {
		events := s.Kubectl("-n", "kube-system", "get", "events", "--field-selector", "reason=Unhealthy")
		return unless(strings.Contains(events, "cannot reach the system bus"), "%s", events)
	})
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName, inhibit.KeeperName)

	// minReadySeconds keeps the update half done.
	s.onDaemonSet("patch", "-p", `{"spec": {"minReadySeconds": 600}}`)
	s.onDaemonSet("set env", "--containers=agent", "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/dbus/system_bus_socket")
	bothPods := []string{inhibit.AgentName, inhibit.KeeperName, inhibit.KeeperName, inhibit.StandbyName}
	s.awaitLocks(n, bothPods...)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "started a replacement")
	s.signalOldest(n, "agent", "SIGKILL")
	s.wantPromisesOnceOff(n)
	s.wantLog(n, "resuming the drain from the journal")

	// Left alone, the pod that stands by must let go with the other.
	s.awaitLocks(s.Node(2), bothPods...)
	s.Node(2).Poweroff()
	s.wantPromisesOnceOff(s.Node(2))
}

func TestFaultUninstall(t *testing.T) {
	s := (&stage{t: t}).installedBy(faultOptions{cluster: lab.Options{KubeletExtra: gracefulShutdown}}, func(s *faultStage) {
		s.Node(2).Run("sh", "-c", "echo 1 > /proc/sys/net/netfilter/nf_conntrack_acct") // somebody else's
		s.installTurningKubeletOff()
	})
	n := s.Node(1)
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	s.awaitLocks(s.Node(2), inhibit.AgentName, inhibit.KeeperName)
	if got := accounting(n); got != "1 1" {
		t.Errorf("conntrack's accounting is %q", got)
	}
	s.Kubectl("annotate", "node", n.Name, node.TimeoutAnnotation+"=50s")
	s.Kubectl("taint", "node", n.Name, drainTaint+":PreferNoSchedule")
	s.awaitDrained(n)

	s.onDaemonSet("patch", "--patch-file=../../deploy/uninstall.yaml")
	s.awaitRollout()
	s.helm("uninstall", "nodeagent", "--namespace=kube-system", "--cascade=foreground", "--wait")
	s.Kubectl("-n", "kube-system", "delete", "leases", "-l", "app.kubernetes.io/name=nodeagent")
	s.eventually(time.Minute, "the drain to be undone", func() error { return s.leftBehind(n, promises{}) })
	for each, accounting := range map[*lab.Node]string{n: "0 0", s.Node(2): "1 0"} {
		s.wantNothingLeft(each, accounting)
		s.awaitLocks(each, "kubelet")
		s.awaitCap(each, gracefulPeriod)
	}
	if s.node(n).Annotations[node.TimeoutAnnotation] == "" {
		t.Error("the operator's annotation is gone")
	}
	if left := s.Kubectl("get", "leases,configmaps,poddisruptionbudgets", "-A", "-o", "name"); strings.Contains(left, "nodeagent") {
		t.Errorf("left in the cluster:\n%s", left)
	}
	wantNoLoss(t, s.takeTraffic())
}

func TestFaultDaemonSetDeleted(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	n := s.Node(1)
	s.awaitProtection(n, api.ReasonLockHeld)
	s.onDaemonSet("delete", "--cascade=foreground", "--timeout="+patience.String())
	s.awaitLocks(n)
	s.awaitProtection(n, api.ReasonAgentStopped)
	s.wantNoDrainSoFar()
	if err := s.leftBehind(n, promises{}); err != nil {
		t.Error(err)
	}
	wantNoLoss(t, s.takeTraffic())
	s.wantOffWithin(s.powerOff(n, wholeDrain), s.timeout/2)
}
