// Package kubeproxy works out, from Services and pods, the entrances that kube-proxy and the
// container runtime open on this node.
package kubeproxy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

// NEGAnnotation is on a Service whose pods a Google Cloud balancer reaches directly.
const NEGAnnotation = "cloud.google.com/neg-status"

// HealthPort is where kube-proxy says whether the node should get traffic.
const HealthPort = 10256

// Service is the little that a drain needs of one, so that thousands fit in memory.
type Service struct {
	Namespace, Name string
	Selector        map[string]string
	// Annotations holds only those that a balancer provider reads.
	Annotations map[string]string
	// Local means that traffic from outside goes only to pods on the node where it arrives.
	Local bool
	// HealthCheckPort is where kube-proxy says whether the node has such a pod. It can be zero.
	HealthCheckPort uint16
	// Headless means that it has no cluster IP, so clients find its pods by DNS.
	Headless bool
	// PublishesNotReady means that it keeps a pod that is not Ready.
	PublishesNotReady bool
	// NodeLocal means that clients in the cluster reach only the pods on their own node.
	NodeLocal bool
	// ForMetrics means that every port is named for metrics, and none is open to the outside.
	ForMetrics bool
	// OnMetalLB means that MetalLB has given out its address.
	OnMetalLB bool
	// TargetPorts are the pod ports that the Service names by number.
	TargetPorts []uint16
	// targetNames are those that it names by name, and metricsPorts those that it calls metrics.
	targetNames  []string
	metricsPorts []uint16
	// Entrances has one for each port that can be reached from outside the cluster.
	Entrances []Entrance
}

// Entrance is one port of the node. It may be dialled at several addresses: a balancer uses the
// NodePort or its own IP, and the silence of the other proves nothing, so they count together.
type Entrance struct {
	Name string
	// Port is the node's own port, which a balancer's target would name. It can be zero.
	Port  uint16
	Flows []conntrack.Entrance
}

// Key is namespace/name.
func (s *Service) Key() string { return s.Namespace + "/" + s.Name }

// Selects reports whether the Service would send to a pod of its namespace with these labels.
func (s *Service) Selects(podLabels map[string]string) bool {
	return len(s.Selector) > 0 && labels.ValidatedSetSelector(s.Selector).Matches(labels.Set(podLabels))
}

// Summarize keeps what a drain needs of a Service.
func Summarize(service *corev1.Service) *Service {
	s := &Service{
		Namespace: service.Namespace,
		Name:      service.Name,
		Selector:  service.Spec.Selector,
		Local:     service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
	}
	s.HealthCheckPort = uint16(service.Spec.HealthCheckNodePort)
	s.Headless, s.PublishesNotReady = service.Spec.ClusterIP == corev1.ClusterIPNone, service.Spec.PublishNotReadyAddresses
	if policy := service.Spec.InternalTrafficPolicy; policy != nil {
		s.NodeLocal = *policy == corev1.ServiceInternalTrafficPolicyLocal
	}
	s.OnMetalLB = service.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		cmp.Or(service.Annotations["metallb.io/ip-allocated-from-pool"], service.Annotations["metallb.universe.tf/ip-allocated-from-pool"]) != ""
	if status, ok := service.Annotations[NEGAnnotation]; ok {
		s.Annotations = map[string]string{NEGAnnotation: status}
	}
	addrs := externalAddrs(service)
	s.ForMetrics = len(addrs) == 0 && len(service.Spec.Ports) > 0 &&
		!slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort != 0 || !isMetricsName(port.Name) })
	for _, port := range service.Spec.Ports {
		if port.TargetPort.IntVal != 0 {
			s.TargetPorts = append(s.TargetPorts, uint16(port.TargetPort.IntVal))
			if isMetricsName(port.Name) {
				s.metricsPorts = append(s.metricsPorts, uint16(port.TargetPort.IntVal))
			}
		} else if port.TargetPort.StrVal != "" {
			s.targetNames = append(s.targetNames, port.TargetPort.StrVal)
		}
		protocol := protocolOf(port.Protocol)
		entrance := Entrance{Port: uint16(port.NodePort)}
		shown := port.Port
		if port.NodePort != 0 {
			shown = port.NodePort
			entrance.Flows = append(entrance.Flows, conntrack.Entrance{Port: entrance.Port, Protocol: protocol})
		}
		for _, addr := range addrs {
			entrance.Flows = append(entrance.Flows, conntrack.Entrance{Addr: addr, Port: uint16(port.Port), Protocol: protocol})
		}
		if len(entrance.Flows) > 0 {
			entrance.Name = fmt.Sprintf("%s %s/%d", s.Key(), strings.ToLower(string(port.Protocol)), shown)
			s.Entrances = append(s.Entrances, entrance)
		}
	}
	return s
}

// externalAddrs returns the addresses that kube-proxy answers for besides the cluster IP.
func externalAddrs(service *corev1.Service) []netip.Addr {
	texts := slices.Clone(service.Spec.ExternalIPs)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IPMode == nil || *ingress.IPMode != corev1.LoadBalancerIPModeProxy {
			texts = append(texts, ingress.IP)
		}
	}
	var addrs []netip.Addr
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func protocolOf(protocol corev1.Protocol) conntrack.Protocol {
	switch protocol {
	case corev1.ProtocolUDP:
		return conntrack.UDP
	case corev1.ProtocolSCTP:
		return conntrack.SCTP
	default:
		return conntrack.TCP
	}
}

// HostPort is the entrance of a port that no Service owns.
func HostPort(port uint16) Entrance {
	return Entrance{Name: fmt.Sprintf("host port %d", port), Port: port, Flows: []conntrack.Entrance{{Port: port}}}
}

// AnyService stands in for the entrances of Services that could not be listed.
func AnyService() Entrance {
	return Entrance{Name: "any Service port", Flows: []conntrack.Entrance{{Side: conntrack.Translated}}}
}
