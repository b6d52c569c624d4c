package kubeproxy

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// PodPort is a port of the node that leads to one pod. Whether anybody uses it, only its traffic can say.
type PodPort struct {
	Port uint16
	// Mapped means that the data plane translates it, and ForMetrics that it is only scraped.
	Mapped, ForMetrics bool
	Flows              []conntrack.Watch
}

// PodPorts returns a pod's declared host ports and, on the host's network, the ports that its Services target.
func PodPorts(pod *corev1.Pod, services []*Service) (found []PodPort) {
	if kube.IsFinished(pod) || !MayHavePorts(pod) {
		return nil
	}
	scrape, side := polledPorts(pod, services)
	for _, port := range portsOf(pod, services) {
		number := uint16(port.HostPort)
		if pod.Spec.HostNetwork {
			number = uint16(port.ContainerPort)
		}
		if addr, err := netip.ParseAddr(port.HostIP); number == 0 || err == nil && addr.IsLoopback() {
			continue
		}
		if !slices.ContainsFunc(found, func(other PodPort) bool { return other.Port == number }) {
			found = append(found, PodPort{
				Port: number, Mapped: !pod.Spec.HostNetwork, ForMetrics: slices.Contains(scrape, uint16(port.ContainerPort)),
				Flows: []conntrack.Watch{{Entrance: conntrack.Entrance{Port: number}, ScrapePorts: scrape, SidePorts: side}},
			})
		}
	}
	return found
}

// MayHavePorts is a quick test that spares most pods the search for their Services.
func MayHavePorts(pod *corev1.Pod) bool {
	return pod.Spec.HostNetwork || slices.ContainsFunc(portsOf(pod, nil), func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
}

// DeclaresHostPort reports whether one of the pod's containers does.
func DeclaresHostPort(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	})
}
