package kubeproxy

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func isMetricsName(name string) bool {
	return name == "prom" || strings.HasSuffix(name, "-prom") ||
		slices.ContainsFunc([]string{"metrics", "prometheus", "exporter", "telemetry"}, func(word string) bool { return strings.Contains(name, word) })
}

func (s *Service) targets(port corev1.ContainerPort) bool {
	return slices.Contains(s.TargetPorts, uint16(port.ContainerPort)) || slices.Contains(s.targetNames, port.Name)
}

// portsOf returns the ports that a pod declares, and those that only its Services name.
func portsOf(pod *corev1.Pod, services []*Service) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		ports = append(ports, container.Ports...)
	}
	for _, service := range services {
		for _, number := range service.TargetPorts {
			ports = withPort(ports, number)
		}
	}
	return ports
}

func withPort(ports []corev1.ContainerPort, number uint16) []corev1.ContainerPort {
	if number == 0 || slices.ContainsFunc(ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == int32(number) }) {
		return ports
	}
	return append(ports, corev1.ContainerPort{ContainerPort: int32(number)})
}

// polledPorts returns the ports of a pod that are for metrics alone, and those that may be scraped
// beside their real work.
func polledPorts(pod *corev1.Pod, services []*Service) (scrape, side []uint16) {
	annotated, _ := strconv.ParseUint(pod.Annotations["prometheus.io/port"], 10, 16)
	ports := withPort(portsOf(pod, services), uint16(annotated))
	owner := metav1.GetControllerOf(pod)
	onEveryHost := pod.Spec.HostNetwork && owner != nil && owner.Kind == "DaemonSet"
	targeting := func(port corev1.ContainerPort) []*Service {
		return slices.DeleteFunc(slices.Clone(services), func(s *Service) bool { return !s.targets(port) })
	}
	anyTargeted := slices.ContainsFunc(ports, func(port corev1.ContainerPort) bool { return len(targeting(port)) > 0 })
	for _, port := range ports {
		number, by := uint16(port.ContainerPort), targeting(port)
		spare := anyTargeted && len(by) == 0 && port.HostPort == 0
		isAnnotated := number == uint16(annotated) || annotated == 0 && pod.Annotations["prometheus.io/scrape"] == "true"
		// Such a Service is how Prometheus finds an exporter, and how DNS finds an ingress.
		exporter := onEveryHost && len(by) > 0 && !slices.ContainsFunc(by, func(s *Service) bool { return !s.Headless }) && number != 80 && number != 443
		switch {
		case slices.ContainsFunc(by, func(s *Service) bool { return len(s.Entrances) > 0 }) && !isMetricsName(port.Name):
			if isAnnotated {
				side = append(side, number)
			}
		case isMetricsName(port.Name), exporter, spare && number == uint16(annotated),
			slices.ContainsFunc(by, func(s *Service) bool { return slices.Contains(s.metricsPorts, number) }):
			scrape = append(scrape, number)
		case isAnnotated, spare, onEveryHost && len(by) == 0 && number != 80 && number != 443:
			side = append(side, number)
		}
	}
	return scrape, side
}
