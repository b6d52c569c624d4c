//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// evictAndTerminate is how both autoscalers end: they wait only for the pods.
func (s *stage) evictAndTerminate(n *lab.Node) {
	s.t.Helper()
	pod := s.podOn(n, "web")
	if err := s.Clientset.CoreV1().Pods(pod.Namespace).EvictV1(s.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}); err != nil {
		s.t.Fatal(err)
	}
	s.Kubectl("wait", "--for=delete", "pod/"+pod.Name, "--timeout=3m")
	s.powerOff(n, wholeDrain)
}

// emptiedBy has another tool empty a node with an only replica, no budget and default settings.
func emptiedBy(t *testing.T, tool func(*stage, *lab.Node)) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		s.installWithHooks()
		s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}})
		balancer := s.labelBalancer(lag, healthChecks()).Addr().String()
		s.awaitServing(balancer)
		clients := s.startMixedClients(map[string]string{"web": balancer})
		tool(s, s.Node(1))
		clients.wantAllSpared()
	})
}

func TestOtherToolsKubectlDrain(t *testing.T) {
	emptiedBy(t, func(s *stage, n *lab.Node) {
		s.Kubectl("cordon", n.Name)
		time.Sleep(2 * time.Second)
		if metav1.HasLabel(s.node(n).ObjectMeta, corev1.LabelNodeExcludeBalancers) {
			s.t.Error("a cordon alone has taken the node out of its balancers")
		}
		if err := s.kubectlDrain(n, wholeDrain); err != nil {
			s.t.Error(err)
		}
		if !s.control {
			s.wantOutcomeOf(s.awaitFirstReport(n, wholeDrain), api.Drained)
			s.wantLog(n, "its pods are being evicted", "1 entrance drained")
			s.Kubectl("uncordon", n.Name)
			s.awaitDrainUndone(n)
		}
	})
}

func TestOtherToolsKarpenter(t *testing.T) {
	emptiedBy(t, func(s *stage, n *lab.Node) {
		s.Kubectl("patch", "node", n.Name, "--type=merge", "-p", `{"metadata": {"finalizers": ["karpenter.sh/termination"]}}`)
		s.Kubectl("taint", "node", n.Name, "karpenter.sh/disrupted:NoSchedule")
		s.Kubectl("delete", "node", n.Name, "--wait=false")
		s.evictAndTerminate(n)
		s.wantLog(n, "the Node is being deleted", drainedCleanly)
	})
}

func TestOtherToolsClusterAutoscaler(t *testing.T) {
	emptiedBy(t, func(s *stage, n *lab.Node) {
		s.Kubectl("taint", "node", n.Name, fmt.Sprint("ToBeDeletedByClusterAutoscaler=", time.Now().Unix(), ":NoSchedule"))
		s.evictAndTerminate(n)
		s.wantLog(n, "cluster-autoscaler is removing the node", drainedCleanly)
	})
}

func TestShutdownThatBypassesLogindWithTheDaemonSetAlone(t *testing.T) {
	shutDownPastLogind(t, lab.Options{}, bypassLogind)
}

func TestRebootCommandOfAnOldSystemd(t *testing.T) {
	shutDownPastLogind(t, lab.Options{OldSystemd: true}, func(n *lab.Node) {
		if version := n.Run("systemctl", "--version"); !strings.HasPrefix(version, "systemd 247") {
			t.Errorf("the node has %s", version)
		}
		_, _ = n.TryRun("reboot") // the node may go off before it answers
	})
}

func shutDownPastLogind(t *testing.T, options lab.Options, shutDown func(*lab.Node)) {
	compare(t, func(s *stage) load.Result {
		s.start(options)
		n := s.Node(1)
		s.deploy(web)
		balancer := s.labelBalancer(2*time.Second, healthChecks())
		s.installAgent("", nil)
		if !s.control {
			s.eventually(patience, "the unit to be active", func() error {
				state, _ := n.TryRun("systemctl", "is-active", "nodeagent-hold")
				return unless(strings.TrimSpace(state) == "active", "it is %s", state)
			})
		}
		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		shutDown(n)
		n.WaitOff(wholeDrain)
		time.Sleep(aftermath)
		s.wantLog(n, drainedCleanly)
		return traffic.Stop()
	})
}
