//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// startWithMarkedPod returns in a power-off of n1, whose agent has marked a DaemonSet's pod and is then frozen,
// so that it takes nothing back. A download from the pod holds the drain at that point.
func startWithMarkedPod(t *testing.T) (s *stage, n *lab.Node, agent string) {
	t.Helper()
	s = &stage{t: t}
	s.start(lab.Options{})
	n = s.Node(1)
	s.runWorkloads(workloadSpec{name: "daemon", kind: "DaemonSet", on: []int{1, 2}})
	s.installAgent("", nil)
	s.enterThrough(s.Node(2))
	addr, fates, pod := s.servingAddr("daemon"), s.watchFates(), s.podOn(n, "daemon")
	var download *load.Held
	s.eventually(time.Minute, "a download from the pod on "+n.Name, func() error {
		download = s.streamFrom(addr)
		return unless(download.Node == n.Name, "it is from %s", download.Node)
	})
	agent = agentPID(n)

	n.Poweroff()
	s.eventually(time.Minute, pod.Name+" to be marked", func() error {
		if n.IsOff() {
			t.Fatalf("%s went off with %s in its Services", n.Name, pod.Name)
		}
		return unless(!fates.of(pod).takenOut.IsZero(), "it is not")
	})
	n.Run("sh", "-c", `kill -STOP "$0"`, agent)
	download.Close()
	return s, n, agent
}

// removeAgent leaves the admission policy, which is what could strand a pod.
func (s *stage) removeAgent() {
	s.t.Helper()
	s.Kubectl("-n", "kube-system", "delete", "daemonset", "nodeagent")
	s.Kubectl("-n", "kube-system", "delete", "pod", "-l", "app.kubernetes.io/name=nodeagent", "--force", "--wait=false")
}

// wantStillMarked is the control: until the mark lapses, the pod is out.
func (s *stage) wantStillMarked(n *lab.Node) {
	s.t.Helper()
	if pod := s.podOn(n, "daemon"); kube.IsReady(&pod) || !metav1.HasAnnotation(pod.ObjectMeta, notReadyMark) {
		s.t.Fatalf("%s is Ready or has lost its mark already, so the scenario proves nothing", pod.Name)
	}
}

func TestWorkloadServesAfterABootWithNoAgent(t *testing.T) {
	s, n, _ := startWithMarkedPod(t)
	n.CutPower()
	s.removeAgent()
	s.wantStillMarked(n)
	n.Boot()
	s.awaitReadyOn(n, "daemon", time.Minute)
	s.awaitAnswerFrom(n, "daemon")
}

// The mark lapses two minutes after it was last renewed, so this one is slow.
func TestWorkloadServesAgainWhenTheAgentIsGone(t *testing.T) {
	s, n, agent := startWithMarkedPod(t)
	n.Run("shutdown", "-c")
	s.removeAgent()
	// Until kubelet knows that, it would start a new agent, which would take the mark back.
	s.eventually(time.Minute, "kubelet to stop the agent's pod", func() error {
		return unless(strings.Contains(n.Journal("-u", "containerd"), "StopContainer"), "it has not begun")
	})
	_, _ = n.TryRun("sh", "-c", `kill -KILL "$0"`, agent) // kubelet may have been quicker
	// kubelet tries to make the pod Ready every 10 s.
	time.Sleep(25 * time.Second)
	s.wantStillMarked(n)
	s.awaitReadyOn(n, "daemon", 3*time.Minute)
	s.awaitAnswerFrom(n, "daemon")
	if restarts := s.podOn(n, "daemon").Status.ContainerStatuses[0].RestartCount; restarts > 0 {
		t.Errorf("the pod restarted %d times, so its mark did not lapse by the clock", restarts)
	}
}
