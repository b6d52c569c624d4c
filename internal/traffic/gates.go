package traffic

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Before returns the gates that lead to a pod and to no other node: those of its Local Services,
// and its host ports.
func (n *Node) Before(pod *corev1.Pod, services []*kubeproxy.Service) []Gate {
	var entrances []kubeproxy.Entrance
	for _, service := range services {
		if service.Local {
			entrances = append(entrances, service.Entrances...)
		}
	}
	named := n.hostPorts()
	for _, port := range named {
		if kubeproxy.ServesHostPort(pod, port) {
			entrances = append(entrances, kubeproxy.HostPort(port))
		}
	}
	gates := n.gatesOf(entrances)
	if own := kubeproxy.PodPorts(pod, services); len(own) > 0 {
		for _, gate := range n.podGates(named) {
			if slices.ContainsFunc(own, func(port kubeproxy.PodPort) bool { return port.Port == gate.port }) {
				gates = append(gates, gate)
			}
		}
	}
	return leaving(gates)
}

// gates returns the entrances that leave service.
func (n *Node) gates() []Gate { return leaving(n.allGates()) }

func leaving(gates []Gate) []Gate {
	return slices.DeleteFunc(gates, func(gate Gate) bool { return gate.stays })
}

func (n *Node) allGates() []Gate {
	var entrances []kubeproxy.Entrance
	services, err := n.Services()
	if err != nil {
		entrances = append(entrances, kubeproxy.AnyService())
	}
	for _, service := range services {
		entrances = append(entrances, service.Entrances...)
	}
	named := n.hostPorts()
	for _, port := range named {
		entrances = append(entrances, kubeproxy.HostPort(port))
	}
	gates := n.gatesOf(entrances)
	if err != nil {
		gates[0].unlisted = true
	}
	return append(gates, n.podGates(named)...)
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
		for _, entrance := range services[i].Entrances {
			if at, found := slices.BinarySearch(ports, entrance.Port); found {
				ports = slices.Delete(ports, at, at+1)
			}
		}
	}
	return ports
}

func (n *Node) gatesOf(entrances []kubeproxy.Entrance) []Gate {
	gates := make([]Gate, 0, len(entrances))
	for _, entrance := range entrances {
		gates = append(gates, n.gateOf(entrance))
	}
	return gates
}

func (n *Node) gateOf(entrance kubeproxy.Entrance) Gate {
	at, settle, leaves := n.Balancers.NodeRemoval(entrance.Port)
	gate := Gate{Name: entrance.Name, RemovedAt: at, Settle: settle, port: entrance.Port, stays: !leaves, Checkers: n.Balancers.NodeCheckers(entrance.Port)}
	for _, flows := range entrance.Flows {
		gate.Flows = append(gate.Flows, conntrack.Watch{Entrance: flows})
	}
	return gate
}
