package prestop

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Fix says how a pod gets the hook.
const Fix = "install deploy/hold-pods.yaml and restart them, or add the hook to their containers (docs/rollouts.md)"

// BehindServices returns the Ready pods that a Service sends clients to. It lists the Services of their namespaces only.
func BehindServices(ctx context.Context, client *kube.Client, pods []*corev1.Pod) (behind []*corev1.Pod, err error) {
	listed := map[string]kubeproxy.Services{}
	for _, pod := range pods {
		if !kube.IsReady(pod) {
			continue
		}
		services, known := listed[pod.Namespace]
		if !known {
			if services, err = kubeproxy.ListServices(ctx, client, pod.Namespace); err != nil {
				return nil, err
			}
			listed[pod.Namespace] = services
		}
		if slices.ContainsFunc(services.Selecting(pod.Namespace, pod.Labels), func(s *kubeproxy.Service) bool { return !s.ForMetrics }) {
			behind = append(behind, pod)
		}
	}
	return behind, nil
}
