package traffic

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Cluster knows the cluster's own addresses. *kubeproxy.Cluster is the real one.
type Cluster interface {
	Learn() <-chan struct{}
	Networks() *conntrack.Networks
}

// checksOfABalancer is how many handshakes in ten seconds show that a port is somebody's target.
const checksOfABalancer = 2

// podPorts remembers what the node's pods have shown in a drain. A port stays an entrance when
// its pod has gone, as its clients may not have.
type podPorts struct {
	mu    sync.Mutex
	ports map[uint16]kubeproxy.PodPort
	addrs []netip.Addr
}

// learn returns all ports so far, in order.
func (p *podPorts) learn(pods []*corev1.Pod, services kubeproxy.Services) []uint16 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ports == nil {
		p.ports = map[uint16]kubeproxy.PodPort{}
	}
	for _, pod := range pods {
		for _, addr := range kube.PodAddrs(pod) {
			if !kube.IsFinished(pod) && !slices.Contains(p.addrs, addr) {
				p.addrs = append(p.addrs, addr)
			}
		}
		if kubeproxy.MayHavePorts(pod) {
			for _, port := range kubeproxy.PodPorts(pod, services.Selecting(pod.Namespace, pod.Labels)) {
				// If two pods share a port, it is for metrics only if both say so.
				if old, known := p.ports[port.Port]; !known || old.ForMetrics {
					p.ports[port.Port] = port
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(p.ports))
}

// podEntrances returns the entrances of the ports that only the pods name. Traffic from inside the cluster
// does not count there: it follows no balancer, so nothing that the node does would end it.
func (n *Node) podEntrances(named []uint16, removals lbderegister.NodeRemovals) (entrances []Entrance) {
	pods, _ := n.Pods() // Drain and Ledger see to the error
	services, _ := n.Services()
	ports := withoutServicePorts(n.podPorts.learn(pods, services), services)
	n.podPorts.mu.Lock()
	defer n.podPorts.mu.Unlock()
	for _, number := range ports {
		if slices.Contains(named, number) {
			continue
		}
		port, entrance := n.podPorts.ports[number], entranceOf(kubeproxy.HostPort(number), removals)
		entrance.podPort, entrance.Flows, entrance.IgnoreFrom = &port, slices.Clone(port.Flows), n.podPorts.addrs
		for i := range entrance.Flows {
			entrance.Flows[i].Insiders = n.Cluster.Networks()
		}
		entrances = append(entrances, entrance)
	}
	return entrances
}

// isUnused reports a Service's port that is seen to have no client, or a pod's that has none outside the cluster.
func (e evidence) isUnused(entrance Entrance) bool {
	silent := e.InUse+e.Idle == 0 && e.LastArrival.IsZero() && e.LastPayload.IsZero()
	if entrance.neverUsed {
		return silent && e.Checks == 0 && !e.blind()
	}
	if entrance.podPort == nil || !entrance.podPort.ForMetrics && (e.unread || e.bypassed && entrance.podPort.Mapped) {
		return false
	}
	return silent && e.Checks < checksOfABalancer
}
