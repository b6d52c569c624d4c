//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// kill sends SIGKILL to one container of the agent's pod, through the node's own runtime.
func (s *stage) kill(n *lab.Node, container string) {
	s.t.Helper()
	id := s.Kubectl("-n", "kube-system", "get", "pod", "-l", "app.kubernetes.io/name=nodeagent", "--field-selector", "spec.nodeName="+n.Name,
		"-o", fmt.Sprintf("jsonpath={.items[0].status.containerStatuses[?(@.name==%q)].containerID}", container))
	n.Run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", strings.TrimPrefix(id, "containerd://"))
}

// The agent dies with a target deregistered and a pod out of its Services. TestPoweroffBehindNLB
// has the control for this scenario and the next.
func TestFaultAgentKilledInADrain(t *testing.T) {
	s := &stage{t: t}
	aws, group := s.webOnAWS("")
	traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
	n := s.Node(1)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "took a pod out of its Services")
	s.kill(n, "agent")
	n.WaitOff(time.Minute)
	time.Sleep(aftermath)
	s.wantLog(n, "resuming the drain from the journal", "evicted a pod", drainedCleanly)
	s.wantNoDetachedPod()

	n.Boot()
	aws.awaitHealth(group, aws.instance(1).Target(webPort), awsfake.Healthy)
	s.awaitNoMarks(n)
	wantNoLoss(t, traffic.Stop())
}

func TestFaultShutdownCancelled(t *testing.T) {
	s := &stage{t: t}
	aws, group := s.webOnAWS("")
	traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
	n := s.Node(1)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "took a pod out of its Services")
	n.Run("shutdown", "-c")
	s.awaitLog(n, time.Minute, "the node is back in service")
	aws.awaitHealth(group, aws.instance(1).Target(webPort), awsfake.Healthy)
	s.awaitNoMarks(n)
	s.awaitAgents(n)

	// The keeper is not needed while the agent lives.
	n.Poweroff()
	s.kill(n, "keeper")
	n.WaitOff(time.Minute)
	time.Sleep(aftermath)
	s.wantLog(n, "outcome=cancelled", drainedCleanly)
	wantNoLoss(t, traffic.Stop())
}

func TestFaultPowerCutInADrain(t *testing.T) {
	s := &stage{t: t}
	aws := s.startOnAWS(2)
	s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}, edit: func(d *appsv1.Deployment) { slowStart(&d.Spec.Template, 5*time.Second) }})
	group := aws.targetGroup(awsfake.TargetGroupOptions{}, webPort)
	s.installAgent("", aws.Env())
	n, target := s.Node(1), aws.instance(1).Target(webPort)
	aws.awaitHealth(group, target, awsfake.Healthy)
	s.Kubectl("label", "node", n.Name, "node.kubernetes.io/exclude-from-external-load-balancers=theirs")

	n.Poweroff()
	s.awaitLog(n, time.Minute, "started a replacement")
	aws.awaitHealth(group, target, awsfake.Draining)
	n.CutPower()
	n.Boot()

	s.awaitLog(n, time.Minute, "the node is back in service")
	aws.awaitHealth(group, target, awsfake.Healthy)
	s.awaitReady("web", 1)
	s.wantNoDetachedPod()
	if node := s.node(n); node.Spec.Unschedulable || node.Labels["node.kubernetes.io/exclude-from-external-load-balancers"] != "theirs" {
		t.Errorf("want the agent's cordon gone and the other's label kept, got %t and %v", node.Spec.Unschedulable, node.Labels)
	}
}

func TestFaultSingleNodeDoesNotWait(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 1, KubeletExtra: "shutdownGracePeriod: 4s\nshutdownGracePeriodCriticalPods: 2s"})
	s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}})
	s.installAgent("", nil)
	n := s.Node(1)
	s.awaitLog(n, time.Minute, "kubelet's graceful node shutdown is on")

	s.wantOffWithin(s.powerOff(n, time.Minute), 10*time.Second)
	s.wantLog(n, "not cordoned, as no other node can run the pods", "not set, as no other node can take the traffic")
	n.Boot()
	s.awaitServing(n.IP + ":30080")
	s.awaitNoMarks(n)
}
