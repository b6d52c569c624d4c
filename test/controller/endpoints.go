package controller

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// EndpointOptions describe an endpoint controller.
type EndpointOptions struct {
	Namespace string // default "default"
	Service   string
	PortName  string // of the Service; default: all its ports

	// Add and Remove are called one at a time. Add is called again at each resync.
	Add, Remove func(netip.AddrPort)

	Lag    time.Duration // from a change in the cluster to the call
	Resync time.Duration // how often every endpoint is added again; default: never
}

// FollowEndpoints keeps a balancer's ip targets in step with a Service, as the AWS Load Balancer Controller does.
// It drops a pod that leaves the EndpointSlices, terminates or turns unready, but not for a readiness gate alone,
// and it never looks at nodes. The endpoints that qualify now are added before it returns.
func FollowEndpoints(t testing.TB, client kubernetes.Interface, o EndpointOptions) {
	t.Helper()
	f := newFollower(t, o.Lag, o.Resync, o.Add, o.Remove)
	namespace := cmp.Or(o.Namespace, metav1.NamespaceDefault)
	sliceAPI, podAPI := client.DiscoveryV1().EndpointSlices(namespace), client.CoreV1().Pods(namespace)
	endpointSlices := f.watch(client, &discoveryv1.EndpointSlice{}, &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return sliceAPI.List(ctx, o) },
		WatchFuncWithContext: sliceAPI.Watch,
	})
	pods := f.watch(client, &corev1.Pod{}, &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return podAPI.List(ctx, o) },
		WatchFuncWithContext: podAPI.Watch,
	})
	f.start(func() map[netip.AddrPort]bool {
		wanted := map[netip.AddrPort]bool{}
		for _, object := range endpointSlices.List() {
			slice := object.(*discoveryv1.EndpointSlice)
			if slice.Labels[discoveryv1.LabelServiceName] != o.Service {
				continue
			}
			for _, e := range slice.Endpoints {
				ip, err := netip.ParseAddr(e.Addresses[0])
				if err != nil || !isTarget(e, namespace, pods) {
					continue
				}
				for _, p := range slice.Ports {
					if p.Port != nil && (o.PortName == "" || p.Name != nil && *p.Name == o.PortName) {
						wanted[netip.AddrPortFrom(ip, uint16(*p.Port))] = true
					}
				}
			}
		}
		return wanted
	})
}

// isTarget needs no case for publishNotReadyAddresses, under which every endpoint reads ready.
func isTarget(e discoveryv1.Endpoint, namespace string, pods cache.Store) bool {
	if e.Conditions.Ready == nil || *e.Conditions.Ready {
		return true
	}
	if e.TargetRef == nil || e.Conditions.Terminating != nil && *e.Conditions.Terminating {
		return false
	}
	object, found, _ := pods.GetByKey(namespace + "/" + e.TargetRef.Name)
	if !found {
		return false
	}
	pod := object.(*corev1.Pod)
	return len(pod.Spec.ReadinessGates) > 0 && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.ContainersReady && c.Status == corev1.ConditionTrue
	})
}
