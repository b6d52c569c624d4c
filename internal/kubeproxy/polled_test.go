package kubeproxy

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichPortsAreScraped(t *testing.T) {
	type ports = []corev1.ContainerPort
	web := corev1.ContainerPort{Name: "http", ContainerPort: 8080}
	toWeb := &Service{targetNames: []string{"http"}}
	for name, c := range map[string]struct {
		ports        ports
		service      *Service
		annotated    string
		onEveryHost  bool
		scrape, side []uint16
	}{
		"an application":            {ports: ports{web}, service: toWeb},
		"one with no Service":       {ports: ports{web, {ContainerPort: 9000}}},
		"a port named for metrics":  {ports: ports{web, {Name: "http-metrics", ContainerPort: 9090}}, service: toWeb, scrape: []uint16{9090}},
		"a port with no Service":    {ports: ports{web, {ContainerPort: 9000}}, service: toWeb, side: []uint16{9000}},
		"an annotated spare port":   {ports: ports{web}, service: toWeb, annotated: "9090", scrape: []uint16{9090}},
		"the real port, annotated":  {ports: ports{web}, service: toWeb, annotated: "8080", side: []uint16{8080}},
		"the only port, annotated":  {ports: ports{web}, annotated: "8080", side: []uint16{8080}},
		"a database found by DNS":   {ports: ports{{ContainerPort: 5432}}, service: &Service{Headless: true, TargetPorts: []uint16{5432}}},
		"an ingress found by DNS":   {ports: ports{{ContainerPort: 443}}, service: &Service{Headless: true, TargetPorts: []uint16{443}}, onEveryHost: true},
		"an exporter on every host": {ports: ports{{Name: "https", ContainerPort: 9100}}, service: &Service{Headless: true, targetNames: []string{"https"}}, onEveryHost: true, scrape: []uint16{9100}},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: c.onEveryHost, Containers: []corev1.Container{{Ports: c.ports}}}}
		pod.Annotations = map[string]string{"prometheus.io/port": c.annotated}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: &c.onEveryHost}}
		var services []*Service
		if c.service != nil {
			services = append(services, c.service)
		}
		if scrape, side := polledPorts(pod, services); !slices.Equal(scrape, c.scrape) || !slices.Equal(side, c.side) {
			t.Errorf("%s: got %v and %v, want %v and %v", name, scrape, side, c.scrape, c.side)
		}
	}
}
