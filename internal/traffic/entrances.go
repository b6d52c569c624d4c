package traffic

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Before returns the entrances that lead to a pod and to no other node: those of its Local Services,
// and its host ports.
func (n *Node) Before(pod *corev1.Pod, services []*kubeproxy.Service) []Entrance {
	var ports []kubeproxy.Entrance
	for _, service := range services {
		if service.Local {
			ports = append(ports, service.Entrances...)
		}
	}
	named := n.hostPorts()
	for _, port := range named {
		if kubeproxy.ServesHostPort(pod, port) {
			ports = append(ports, kubeproxy.HostPort(port))
		}
	}
	entrances := n.entrancesOf(ports)
	if own := kubeproxy.PodPorts(pod, services); len(own) > 0 {
		for _, entrance := range n.podEntrances(named) {
			if slices.ContainsFunc(own, func(port kubeproxy.PodPort) bool { return port.Port == entrance.port }) {
				entrances = append(entrances, entrance)
			}
		}
	}
	return leaving(entrances)
}

// entrances returns the entrances that leave service.
func (n *Node) entrances() []Entrance { return leaving(n.allEntrances()) }

func leaving(entrances []Entrance) []Entrance {
	return slices.DeleteFunc(entrances, func(entrance Entrance) bool { return entrance.stays })
}

func (n *Node) allEntrances() []Entrance {
	var ports []kubeproxy.Entrance
	services, err := n.Services()
	if err != nil {
		ports = append(ports, kubeproxy.AnyService())
	}
	for _, service := range services {
		ports = append(ports, service.Entrances...)
	}
	named := n.hostPorts()
	for _, port := range named {
		ports = append(ports, kubeproxy.HostPort(port))
	}
	entrances := n.entrancesOf(ports)
	if err != nil {
		entrances[0].unlisted = true
	}
	return append(entrances, n.podEntrances(named)...)
}

// hostPorts returns the ports that a balancer targets or the settings name, and no Service owns.
func (n *Node) hostPorts() []uint16 {
	ports := slices.Concat(n.HostPorts, n.Balancers.NodePorts())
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

func (n *Node) entrancesOf(ports []kubeproxy.Entrance) []Entrance {
	entrances := make([]Entrance, 0, len(ports))
	for _, port := range ports {
		entrances = append(entrances, n.entranceOf(port))
	}
	return entrances
}

func (n *Node) entranceOf(port kubeproxy.Entrance) Entrance {
	at, settle, leaves := n.Balancers.NodeRemoval(port.Port)
	entrance := Entrance{Name: port.Name, RemovedAt: at, Settle: settle, port: port.Port, stays: !leaves, Checkers: n.Balancers.NodeCheckers(port.Port)}
	for _, flows := range port.Flows {
		entrance.Flows = append(entrance.Flows, conntrack.Watch{Entrance: flows})
	}
	return entrance
}
