package kubeproxy

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// PodFlows returns the flows that a pod answers: those to any port of its addresses, as a mesh has
// ports of its own. A pod on the host's network has only the ports that it or a Service names.
func PodFlows(pod *corev1.Pod, services []*Service) []conntrack.Watch {
	var listens, probes []uint16
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, probe := range probesOf(container) {
			if port := probePort(probe, container.Ports); port != 0 {
				probes = append(probes, port)
			}
		}
		if container.Lifecycle == nil {
			continue
		}
		for _, hook := range []*corev1.LifecycleHandler{container.Lifecycle.PostStart, container.Lifecycle.PreStop} {
			if hook != nil && hook.HTTPGet != nil && hook.HTTPGet.Host == "" {
				probes = append(probes, uint16(PortNumber(hook.HTTPGet.Port, container.Ports)))
			}
		}
	}
	for _, port := range portsOf(pod, services) {
		listens = append(listens, uint16(port.ContainerPort))
	}
	slices.Sort(listens)
	listens = slices.Compact(listens)

	ports := []uint16{0}
	if pod.Spec.HostNetwork {
		ports = listens
	}
	scrape, side := polledPorts(pod, services)
	var fronts []conntrack.Entrance
	for _, service := range services {
		for i := 0; service.Local && i < len(service.Entrances); i++ {
			fronts = append(fronts, service.Entrances[i].Flows...)
		}
	}
	var flows []conntrack.Watch
	for _, addr := range kube.PodAddrs(pod) {
		for _, port := range ports {
			flows = append(flows, conntrack.Watch{
				Entrance:    conntrack.Entrance{Side: conntrack.Back, Addr: addr, Port: port},
				ProbePorts:  probes,
				ScrapePorts: scrape,
				SidePorts:   side,
				ListenPorts: listens,
				Fronts:      fronts,
			})
		}
	}
	return flows
}

// ServesHostPort reports whether a port of the node may lead to this pod without any Service.
func ServesHostPort(pod *corev1.Pod, port uint16) bool {
	// A pod on the host's network need not declare its ports.
	return pod.Spec.HostNetwork || slices.ContainsFunc(pod.Spec.Containers, func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Ports, func(declared corev1.ContainerPort) bool { return declared.HostPort == int32(port) })
	})
}

// probesOf has nil for each that the container lacks.
func probesOf(container corev1.Container) []*corev1.Probe {
	return []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe, container.StartupProbe}
}

func probePort(probe *corev1.Probe, declared []corev1.ContainerPort) uint16 {
	switch {
	case probe == nil:
	case probe.HTTPGet != nil:
		return uint16(PortNumber(probe.HTTPGet.Port, declared))
	case probe.TCPSocket != nil:
		return uint16(PortNumber(probe.TCPSocket.Port, declared))
	case probe.GRPC != nil:
		return uint16(probe.GRPC.Port)
	}
	return 0
}

// PortNumber looks a port's name up among those that a container declares, as kubelet does.
func PortNumber(port intstr.IntOrString, declared []corev1.ContainerPort) int {
	for _, named := range declared {
		if port.Type == intstr.String && named.Name == port.StrVal {
			return int(named.ContainerPort)
		}
	}
	return port.IntValue()
}

// LooksLikeTarget finds the traces that controllers leave when a balancer reaches a pod directly.
func LooksLikeTarget(pod *corev1.Pod, services []*Service) bool {
	return slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return strings.HasPrefix(string(gate.ConditionType), "target-health.elbv2.k8s.aws/") ||
			strings.HasPrefix(string(gate.ConditionType), "target-health.eks.amazonaws.com/") ||
			gate.ConditionType == "cloud.google.com/load-balancer-neg-ready"
	}) || slices.ContainsFunc(services, func(service *Service) bool {
		return service.Annotations[NEGAnnotation] != ""
	})
}

// ProbePaths returns those that the pods' HTTP probes fetch.
func ProbePaths(pods []*corev1.Pod) (paths []string) {
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, probe := range probesOf(container) {
				if probe != nil && probe.HTTPGet != nil {
					paths = append(paths, probe.HTTPGet.Path)
				}
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// SiblingLabels returns a pod's labels without those that tell it from others of its workload.
func SiblingLabels(pod *corev1.Pod) map[string]string {
	shared := maps.Clone(pod.Labels)
	maps.DeleteFunc(shared, func(key, _ string) bool {
		return strings.HasPrefix(key, "nodeagent/") || strings.HasPrefix(key, "topology.kubernetes.io/") || slices.Contains([]string{
			appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey, "pod-template-generation", appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel,
		}, key)
	})
	return shared
}
