// Package prestop reads what a pod declares of the agent's preStop hook. Package hook answers it.
package prestop

import (
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// OwnGraceAnnotation has the seconds of a pod's grace period before the admission policy added the hook's.
const OwnGraceAnnotation = "nodeagent/own-grace-period"

// Grace returns the grace period in the pod's spec.
func Grace(pod *corev1.Pod) time.Duration {
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		return time.Duration(min(*seconds, 1<<20)) * time.Second
	}
	return corev1.DefaultTerminationGracePeriodSeconds * time.Second
}

// OwnGrace returns the application's part of that. It is all of it, unless the policy has injected the hook.
func OwnGrace(pod *corev1.Pod) (own time.Duration, injected bool) {
	seconds, err := strconv.ParseUint(pod.Annotations[OwnGraceAnnotation], 10, 20)
	if err != nil || seconds == 0 {
		return Grace(pod), false
	}
	return min(time.Duration(seconds)*time.Second, Grace(pod)), true
}

// IsInjected reports whether the container's preStop hook is the policy's.
func IsInjected(pod *corev1.Pod, container corev1.Container) bool {
	_, injected := OwnGrace(pod)
	get := httpHook(container)
	return injected && get != nil && strings.HasPrefix(get.Path, "/drain")
}

func httpHook(container corev1.Container) *corev1.HTTPGetAction {
	if container.Lifecycle == nil || container.Lifecycle.PreStop == nil {
		return nil
	}
	return container.Lifecycle.PreStop.HTTPGet
}

// agentsHook returns nil for a hook that calls another port, or one that the container says it serves itself.
func agentsHook(container corev1.Container, port int) *corev1.HTTPGetAction {
	get := httpHook(container)
	if get == nil || kubeproxy.PortNumber(get.Port, container.Ports) != port {
		return nil
	}
	if get.Host == "" && slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool { return int(p.ContainerPort) == port }) {
		return nil
	}
	return get
}

// Holds reports whether the hook holds every container that may serve: those with a port or a readiness probe, or else all.
func Holds(pod *corev1.Pod, port int) bool {
	serves := func(c corev1.Container) bool { return len(c.Ports) > 0 || c.ReadinessProbe != nil }
	anyServes := slices.ContainsFunc(pod.Spec.Containers, serves)
	return !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		get := agentsHook(c, port)
		// containerd gives kubelet no address to call for a pod on the host's network.
		return (serves(c) || !anyServes) && (get == nil || get.Host == "" && pod.Spec.HostNetwork)
	})
}

// Target is all that tells one pod's hook from another's. dialled is zero for a hook that names a host.
func Target(dialled netip.Addr, u *url.URL) string {
	target := "/" + strings.TrimPrefix(u.Path, "/")
	if u.RawQuery != "" {
		target += "?" + u.RawQuery
	}
	if dialled.IsValid() {
		return dialled.String() + target
	}
	return target
}

// Targets counts the requests that kubelet may make to this port when it stops the pod.
func Targets(pod *corev1.Pod, port int) map[string]int {
	targets := map[string]int{}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		get := agentsHook(container, port)
		if get == nil || kube.IsFinished(pod) {
			continue
		}
		u, err := url.Parse(get.Path)
		if err != nil {
			u = &url.URL{Path: get.Path} // kubelet too sends it as it is
		}
		addrs := []netip.Addr{{}}
		if get.Host == "" {
			addrs = kube.PodAddrs(pod)
		}
		for _, addr := range addrs {
			targets[Target(addr, u)]++
		}
	}
	return targets
}
