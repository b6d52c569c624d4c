package controller

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Node is a node as a balancer knows it.
type Node struct {
	Name       string
	IP         netip.Addr // its first internal address
	InstanceID string     // the last part of spec.providerID, if any
}

// Addr is the node's address on a port.
func (n Node) Addr(port uint16) netip.AddrPort { return netip.AddrPortFrom(n.IP, port) }

// NodeOptions describe a node controller.
type NodeOptions struct {
	// Add and Remove are called one at a time. Add is called again at each resync.
	Add, Remove func(Node)

	Lag          time.Duration // from a change in the cluster to the call
	Resync       time.Duration // how often every node without the label is added again; default: never
	DropNotReady bool          // as the AWS Load Balancer Controller does; the service controller keeps them
}

// FollowNodes keeps a balancer in step with the nodes that have an internal address and lack the label
// node.kubernetes.io/exclude-from-external-load-balancers, whatever its value. A cordon changes nothing.
// The nodes that qualify now are added before it returns.
func FollowNodes(t testing.TB, client kubernetes.Interface, o NodeOptions) {
	t.Helper()
	f := newFollower(t, o.Lag, o.Resync, o.Add, o.Remove)
	api := client.CoreV1().Nodes()
	nodes := f.watch(client, &corev1.Node{}, &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return api.List(ctx, o) },
		WatchFuncWithContext: api.Watch,
	})
	f.start(func() map[Node]bool {
		wanted := map[Node]bool{}
		for _, object := range nodes.List() {
			node := object.(*corev1.Node)
			_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
			if ip := internalIP(node); ip.IsValid() && !excluded && (!o.DropNotReady || isReady(node)) {
				id := node.Spec.ProviderID
				wanted[Node{node.Name, ip, id[strings.LastIndex(id, "/")+1:]}] = true
			}
		}
		return wanted
	})
}

func internalIP(node *corev1.Node) netip.Addr {
	for _, a := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			return ip
		}
	}
	return netip.Addr{}
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
