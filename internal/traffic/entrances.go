package traffic

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// LeadingTo returns the entrances that lead to a pod and to no other node: those of its Local Services,
// and its host ports.
func (n *Node) LeadingTo(pod *corev1.Pod, services []*kubeproxy.Service, removals lbderegister.NodeRemovals) (entrances []Entrance) {
	for _, service := range services {
		if service.Local {
			entrances = n.appendService(entrances, service, removals)
		}
	}
	named := n.hostPorts(removals)
	for _, port := range named {
		if kubeproxy.ServesHostPort(pod, port) {
			entrances = append(entrances, entranceOf(kubeproxy.HostPort(port), removals))
		}
	}
	if own := kubeproxy.PodPorts(pod, services); len(own) > 0 {
		for _, entrance := range n.podEntrances(named, removals) {
			if slices.ContainsFunc(own, func(port kubeproxy.PodPort) bool { return port.Port == entrance.port }) {
				entrances = append(entrances, entrance)
			}
		}
	}
	return leaving(entrances)
}

// leaving drops the entrances that stay in their balancers.
func leaving(entrances []Entrance) []Entrance {
	return slices.DeleteFunc(entrances, func(entrance Entrance) bool { return entrance.stays })
}

func (n *Node) allEntrances(removals lbderegister.NodeRemovals) (entrances []Entrance) {
	services, err := n.Services()
	if err != nil {
		entrances = append(entrances, entranceOf(kubeproxy.AnyService(), removals))
		entrances[0].unlisted = true
	}
	entrances = slices.Grow(entrances, len(services))
	for _, service := range services {
		entrances = n.appendService(entrances, service, removals)
	}
	named := n.hostPorts(removals)
	for _, port := range named {
		entrances = append(entrances, entranceOf(kubeproxy.HostPort(port), removals))
	}
	return append(entrances, n.podEntrances(named, removals)...)
}

func (n *Node) appendService(entrances []Entrance, service *kubeproxy.Service, removals lbderegister.NodeRemovals) []Entrance {
	for _, port := range service.Entrances {
		entrance := entranceOf(port, removals)
		entrance.service = service
		entrance.neverUsed = n.WasUsed != nil && !slices.Contains(removals.Targeted, port.Port) && !slices.ContainsFunc(port.Flows, n.WasUsed)
		entrances = append(entrances, entrance)
	}
	return entrances
}

// hostPorts returns the ports that a balancer targets or the settings name, and no Service owns.
func (n *Node) hostPorts(removals lbderegister.NodeRemovals) []uint16 {
	ports := slices.Concat(n.HostPorts, removals.Targeted)
	slices.Sort(ports)
	services, _ := n.Services()
	return withoutServicePorts(slices.Compact(ports), services)
}

// withoutServicePorts takes sorted ports.
func withoutServicePorts(ports []uint16, services kubeproxy.Services) []uint16 {
	for i := 0; i < len(services) && len(ports) > 0; i++ {
		for _, port := range services[i].Entrances {
			if at, found := slices.BinarySearch(ports, port.Port); found {
				ports = slices.Delete(ports, at, at+1)
			}
		}
	}
	return ports
}

func entranceOf(port kubeproxy.Entrance, removals lbderegister.NodeRemovals) Entrance {
	removal := removals.Of(port.Port)
	entrance := Entrance{Name: port.Name, RemovedAt: removal.At, Settle: removal.Settle, Checkers: removal.Checkers, port: port.Port, stays: removal.Stays}
	for _, flows := range port.Flows {
		entrance.Flows = append(entrance.Flows, conntrack.Watch{Entrance: flows})
	}
	return entrance
}
