package hook

import (
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// targetOf is the path and query of a request: all that tells one pod's hook from another's.
func targetOf(u *url.URL) string {
	target := "/" + strings.TrimPrefix(u.Path, "/")
	if u.RawQuery != "" {
		target += "?" + u.RawQuery
	}
	return target
}

// targetsOf counts, by target, the requests that kubelet makes to this port when it stops the pod.
func targetsOf(pod *corev1.Pod, port int) map[string]int {
	var targets map[string]int
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Lifecycle == nil || container.Lifecycle.PreStop == nil {
			continue
		}
		// With no host, kubelet calls the pod's own address.
		get := container.Lifecycle.PreStop.HTTPGet
		if get == nil || get.Host == "" || kubeproxy.PortNumber(get.Port, container.Ports) != port {
			continue
		}
		u, err := url.Parse(get.Path)
		if err != nil {
			u = &url.URL{Path: get.Path} // kubelet too sends it as it is
		}
		if targets == nil {
			targets = map[string]int{}
		}
		targets[targetOf(u)]++
	}
	return targets
}
