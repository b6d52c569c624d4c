//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// daemonWithPorts runs the backend on every node. It listens on the first of the ports.
func (s *stage) daemonWithPorts(name string, hostNetwork bool, ports ...corev1.ContainerPort) {
	s.t.Helper()
	template := backendTemplate(name)
	container := &template.Spec.Containers[0]
	template.Spec.HostNetwork, container.Ports = hostNetwork, ports
	container.Env = append(container.Env, corev1.EnvVar{Name: "PORT", Value: fmt.Sprint(ports[0].ContainerPort)})
	container.ReadinessProbe.HTTPGet.Port = intstr.FromInt32(ports[0].ContainerPort)
	daemon := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
	if _, err := s.Clientset.AppsV1().DaemonSets("default").Create(s.t.Context(), daemon, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
	s.Kubectl("rollout", "status", "daemonset/"+name, "--timeout=2m")
}

// keepAsking has a node send a request a second on one connection, for as long as that lasts.
func keepAsking(from *lab.Node, ip string, port int) {
	script := fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d; cat <&3 >/dev/null & while printf 'GET / HTTP/1.1\r\nHost: lab\r\n\r\n' >&3; do sleep 1; done`, ip, port)
	from.Run("systemd-run", "--unit=keep-asking", "bash", "-c", script)
}

// Of four declared ports, one is behind a balancer. The others are scraped, used by the other node, and not used at all.
func TestOfAllHostPortsOnlyTheOneInUseHoldsTheNode(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		leaving := s.Node(1)
		s.daemonWithPorts("edge", false, corev1.ContainerPort{ContainerPort: backendPort, HostPort: webPort})
		balancer := s.labelBalancer(lag, healthChecks())
		s.installAgent("", nil)
		if !s.control {
			s.daemonWithPorts("exporter", true, corev1.ContainerPort{Name: "https", ContainerPort: 9100})
			s.Kubectl("expose", "pod", s.pods("app=exporter")[0].Name, "--name=exporter", "--selector=app=exporter", "--cluster-ip=None", "--port=9100")
			scrapes := load.Start(load.Options{Addr: leaving.IP + ":9100", Rate: 0.1, KeepAlive: true, SlowEvery: -1, Probe: true})
			defer scrapes.Stop()
			s.daemonWithPorts("gossip", true, corev1.ContainerPort{ContainerPort: 7946}, corev1.ContainerPort{ContainerPort: 7947})
			keepAsking(s.Node(2), leaving.IP, 7946)
		}

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		if !s.control {
			s.Node(2).Run("systemctl", "is-active", "keep-asking")
			for _, entrance := range s.planOf(leaving).Entrances {
				if isEdge := entrance.Name == fmt.Sprint("host port ", webPort); isEdge != (entrance.PerSecond > 0) && entrance.Name[:4] == "host" {
					s.t.Errorf("the plan has %+v", entrance)
				}
			}
		}
		s.wantOffWithin(s.powerOff(leaving, wholeDrain), noTimer)
		s.wantLog(leaving, fmt.Sprint("host port ", webPort), "1 entrance drained", drainedCleanly)
		return traffic.Stop()
	})
}

// The client dials the node itself, as one does that found it by DNS.
func TestTrafficThatNeverStopsHoldsTheNodeAndIsReported(t *testing.T) {
	const timeout = 35 * time.Second
	s := &stage{t: t}
	s.start(lab.Options{})
	s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}})
	s.installAgent("balancers: {settle: 10s}", nil)
	leaving := s.Node(1)
	s.Kubectl("annotate", "node", leaving.Name, fmt.Sprint("nodeagent/timeout=", timeout))

	traffic := s.startLoad(load.Options{Addr: fmt.Sprint(leaving.IP, ":", webPort), Rate: 20, SlowEvery: -1})
	if took := s.powerOff(leaving, wholeDrain); took < timeout-5*time.Second {
		t.Errorf("the node was off after %s, want it held for its %s", took, timeout)
	}
	if result := traffic.Stop(); result.Failed == 0 {
		t.Errorf("nothing was lost, so the scenario proves nothing: %s", result)
	}
	s.wantLog(leaving, "new connections from "+lab.HostIP+" to stop", "outcome=incomplete")
}

// With a NOTRACK rule the table misses a pod's traffic while kube-proxy answers, as beside an eBPF data plane.
func TestAPodWhoseTrafficBypassesTheTableIsUnseen(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	// The pod's namespace is newer than the agent's mount.
	s.installAgent("", nil)
	s.deploy(app{on: []int{1, 2}})
	leaving, pods := s.Node(1), s.pods("app=web")
	ip := pods[slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == leaving.Name })].Status.PodIP
	for _, end := range []string{"-s", "-d"} {
		leaving.Run("iptables", "-t", "raw", "-I", "PREROUTING", end, ip, "-j", "NOTRACK")
	}
	keepAsking(s.Node(2), ip, backendPort)
	s.Kubectl("annotate", "node", leaving.Name, "nodeagent/timeout=45s")

	s.powerOff(leaving, wholeDrain)
	s.wantLog(leaving, "its own sockets show connections that the connection table does not", "outcome="+string(api.Incomplete))
}
