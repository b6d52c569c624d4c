//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

// kill sends SIGKILL to one container of the agent's pod, through the node's own runtime.
func (s *stage) kill(n *lab.Node, container string) {
	s.t.Helper()
	id := s.Kubectl("-n", "kube-system", "get", "pod", "-l", "app.kubernetes.io/name=nodeagent", "--field-selector", "spec.nodeName="+n.Name,
		"-o", fmt.Sprintf("jsonpath={.items[0].status.containerStatuses[?(@.name==%q)].containerID}", container))
	n.Run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", strings.TrimPrefix(id, "containerd://"))
}

// The agent dies with a target deregistered and a pod out of its Services.
func TestFaultAgentKilledInADrain(t *testing.T) {
	s := startFaultStage(t, roomToAct)
	n := s.Node(1)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "took a pod out of its Services")
	s.kill(n, "agent")
	s.awaitOff(n)
	s.wantLog(n, "resuming the drain from the journal", "evicted a pod")
	s.wantPromises(n, promises{})
}

func TestFaultShutdownCancelled(t *testing.T) {
	s := startFaultStage(t, roomToAct)
	n := s.Node(1)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "took a pod out of its Services")
	n.Run("shutdown", "-c")
	s.awaitLog(n, time.Minute, "the node is back in service")
	s.wantPromises(n, promises{outcome: api.Cancelled})

	// The keeper is not needed while the agent lives.
	n.Poweroff()
	s.kill(n, "keeper")
	s.awaitOff(n)
	s.wantPromises(n, promises{})
}

func TestFaultPowerCutInADrainAndReboot(t *testing.T) {
	s := startFaultStage(t, faultOptions{web: app{on: []int{1}, edit: func(d *appsv1.Deployment) { slowStart(&d.Spec.Template, 3*time.Second) }}})
	n := s.Node(1)
	s.Kubectl("cordon", n.Name)
	n.Run("systemctl", "reboot")
	s.awaitOff(n)
	if drain := s.wantPromises(n, promises{theirCordon: true}); !strings.Contains(drain.Reason, "reboot") {
		t.Errorf("the reason is %q", drain.Reason)
	}
	s.Kubectl("uncordon", n.Name)

	// The cut comes last. It leaves half-open flows to the dead pod in the other node's table for two
	// minutes, and a later connection from the same port would follow one of them.
	n = s.nodeOf("web")
	s.Kubectl("label", "node", n.Name, "node.kubernetes.io/exclude-from-external-load-balancers=theirs")
	n.Poweroff()
	s.awaitLog(n, time.Minute, "started a replacement")
	s.aws.awaitHealth(s.group, s.target(n), awsfake.Draining)
	n.CutPower()
	s.wantPromises(n, promises{unreported: true, offBy: time.Now(), lossy: "the only pod lost its power", theirLabel: "theirs"})
	s.awaitReady("web", 1)
}

// nodeOf returns a node that runs a pod of the app.
func (s *stage) nodeOf(app string) *lab.Node {
	s.t.Helper()
	for _, n := range s.Nodes() {
		for _, pod := range s.pods("app=" + app) {
			if pod.Spec.NodeName == n.Name {
				return n
			}
		}
	}
	s.t.Fatalf("no node runs %s", app)
	return nil
}

func TestFaultSingleNodeDoesNotWait(t *testing.T) {
	s := startFaultStage(t, faultOptions{cluster: lab.Options{Nodes: 1, KubeletExtra: "shutdownGracePeriod: 4s\nshutdownGracePeriodCriticalPods: 2s"}})
	n := s.Node(1)
	s.awaitLog(n, time.Minute, "kubelet's graceful node shutdown stops pods that lack")

	// A wait for a peer would take two fifths of the timeout.
	offBy := time.Now().Add(s.timeout / 4)
	n.Poweroff()
	s.awaitOff(n)
	drain := s.wantPromises(n, promises{outcome: api.Incomplete, offBy: offBy, lossy: "there is no other node"})
	s.wantSaid(drain, "not cordoned, as no other node can run the pods", "not set, as no other node can take the traffic")
}
