package kube

import (
	"net/netip"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodsOn selects a node's pods, which the API server's cache has an index for.
func PodsOn(node string) Query { return Query{Fields: "spec.nodeName=" + node, Cached: true} }

// ReadySince returns when a pod became Ready, or false if it is not, or is terminating.
func ReadySince(pod *corev1.Pod) (time.Time, bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.LastTransitionTime.Time, condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return time.Time{}, false
}

// IsReady reports whether a pod is Ready and not terminating.
func IsReady(pod *corev1.Pod) bool {
	_, ready := ReadySince(pod)
	return ready
}

// WorkloadOf names a pod's Deployment, its other owner or else itself, after its namespace.
func WorkloadOf(pod *corev1.Pod) string {
	name := pod.Name
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind != "Node" {
		name = strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	return pod.Namespace + "/" + name
}

// IsFinished reports whether all of a pod's containers have ended for good.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// PodAddrs returns a pod's addresses. Those of a pod on the host's network are the node's.
func PodAddrs(pod *corev1.Pod) []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range pod.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// NodeAddrs returns a Node's internal and external addresses.
func NodeAddrs(node *corev1.Node) []netip.Addr {
	var addrs []netip.Addr
	for _, address := range node.Status.Addresses {
		if addr, err := netip.ParseAddr(address.Address); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
