package drain

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
)

// subjectPatience is short because the node can leave its balancers without the API server.
const subjectPatience = 5 * time.Second

// Subject returns the addresses and Services by which balancers may hold the node or its pods.
// listed is woken when the pods or the Services have been listed.
func Subject(ctx context.Context, getNode func() (*corev1.Node, error), localPods *kube.Cache[corev1.Pod], listServices func() (kubeproxy.Services, error), listed *step.Signal) (lbderegister.Subject, error) {
	ctx, cancel := context.WithTimeout(ctx, subjectPatience)
	defer cancel()
	for {
		woken := listed.Next()
		all, podsErr := localPods.Items()
		services, servicesErr := listServices()
		err := cmp.Or(podsErr, servicesErr)
		if err == nil || !step.Pause(ctx, woken, subjectPatience) {
			self, _ := getNode()
			return subjectOf(self, all, services), err
		}
	}
}

func subjectOf(self *corev1.Node, localPods []*corev1.Pod, services kubeproxy.Services) lbderegister.Subject {
	var subject lbderegister.Subject
	if self != nil {
		subject.NodeAddrs = kube.NodeAddrs(self)
	}
	position := map[*kubeproxy.Service]int{}
	for _, pod := range localPods {
		if kube.IsFinished(pod) {
			continue
		}
		if !pod.Spec.HostNetwork {
			subject.PodAddrs = append(subject.PodAddrs, kube.PodAddrs(pod)...)
		}
		for _, service := range services.Selecting(pod.Namespace, pods.LabelsBefore(pod)) {
			if _, seen := position[service]; !seen {
				position[service] = len(subject.Services)
				subject.Services = append(subject.Services, lbderegister.Service{Namespace: service.Namespace, Name: service.Name, Annotations: service.Annotations})
			}
			if selecting := &subject.Services[position[service]]; !pod.Spec.HostNetwork {
				selecting.PodAddrs = append(selecting.PodAddrs, kube.PodAddrs(pod)...)
			}
		}
	}
	return subject
}
