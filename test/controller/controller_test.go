package controller_test

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodeagent/nodeagent/test/controller"
)

// balancer is the set of targets that a controller drives.
type balancer struct {
	t       *testing.T
	mu      sync.Mutex
	targets map[string]bool
}

func (b *balancer) set(target string, in bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.targets[target] = true; !in {
		delete(b.targets, target)
	}
}

func (b *balancer) holdsAfter(d time.Duration, want ...string) {
	b.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := slices.Sorted(maps.Keys(b.targets)); !slices.Equal(got, want) {
		b.t.Fatalf("targets are %v, want %v", got, want)
	}
}

const nodeTarget = "i-1 192.0.2.1:80"

func followOneNode(t *testing.T, o controller.NodeOptions) (b *balancer, edit func(func(*corev1.Node))) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "one", Labels: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1a/i-1"},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	client := fake.NewClientset(node)
	b = &balancer{t: t, targets: map[string]bool{}}
	o.Add = func(n controller.Node) { b.set(n.InstanceID+" "+n.Addr(80).String(), true) }
	o.Remove = func(n controller.Node) { b.set(n.InstanceID+" "+n.Addr(80).String(), false) }
	controller.FollowNodes(t, client, o)
	b.holdsAfter(0, nodeTarget)
	return b, func(change func(*corev1.Node)) {
		change(node)
		if _, err := client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
}

func exclude(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "false" }

func TestNodesFollowTheLabelLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, edit := followOneNode(t, controller.NodeOptions{Lag: 10 * time.Second})
		edit(func(n *corev1.Node) { n.Spec.Unschedulable = true })
		b.holdsAfter(time.Minute, nodeTarget)
		edit(exclude)
		b.holdsAfter(9*time.Second, nodeTarget)
		edit(func(n *corev1.Node) { clear(n.Labels) })
		b.holdsAfter(time.Second)
		b.holdsAfter(8 * time.Second)
		b.holdsAfter(time.Second, nodeTarget)

		b.set(nodeTarget, false)
		edit(func(n *corev1.Node) { n.Spec.Unschedulable = false })
		b.holdsAfter(time.Hour)
	})
}

func TestResyncPutsBackOnlyAnUnlabelledNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, edit := followOneNode(t, controller.NodeOptions{Lag: time.Minute, Resync: 30 * time.Second})
		b.set(nodeTarget, false)
		b.holdsAfter(29 * time.Second)
		b.holdsAfter(time.Second, nodeTarget)
		edit(exclude)
		b.set(nodeTarget, false)
		b.holdsAfter(45 * time.Second)
	})
}

func TestNotReadyNodes(t *testing.T) {
	for drop, want := range map[bool][]string{false: {nodeTarget}, true: nil} {
		synctest.Test(t, func(t *testing.T) {
			b, edit := followOneNode(t, controller.NodeOptions{DropNotReady: drop})
			edit(func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse })
			b.holdsAfter(time.Second, want...)
		})
	}
}

func TestEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		endpoint := func(pod, ip string, ready, terminating bool) discoveryv1.Endpoint {
			return discoveryv1.Endpoint{
				Addresses: []string{ip}, TargetRef: &corev1.ObjectReference{Name: pod},
				Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: &terminating},
			}
		}
		slice := func(service string, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
			return &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Name: service, Namespace: "default", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
				Ports:      []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(80))}, {Name: new("metrics"), Port: new(int32(90))}},
				Endpoints:  endpoints,
			}
		}
		client := fake.NewClientset(
			slice("web", endpoint("ready", "192.0.2.1", true, false), endpoint("gated", "192.0.2.2", false, false), endpoint("unready", "192.0.2.3", false, false)),
			slice("other", endpoint("other", "192.0.2.4", true, false)),
			&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "gated", Namespace: "default"},
				Spec:       corev1.PodSpec{ReadinessGates: []corev1.PodReadinessGate{{ConditionType: "gate"}}},
				Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}}},
			})
		b := &balancer{t: t, targets: map[string]bool{}}
		controller.FollowEndpoints(t, client, controller.EndpointOptions{
			Service: "web", PortName: "http", Lag: 5 * time.Second, Resync: time.Minute,
			Add:    func(a netip.AddrPort) { b.set(a.String(), true) },
			Remove: func(a netip.AddrPort) { b.set(a.String(), false) },
		})
		b.holdsAfter(0, "192.0.2.1:80", "192.0.2.2:80")
		b.set("192.0.2.1:80", false)
		b.holdsAfter(59*time.Second, "192.0.2.2:80")
		b.holdsAfter(time.Second, "192.0.2.1:80", "192.0.2.2:80")

		next := slice("web", endpoint("gated", "192.0.2.2", false, true), endpoint("unready", "192.0.2.3", true, false))
		if _, err := client.DiscoveryV1().EndpointSlices("default").Update(t.Context(), next, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		b.holdsAfter(4*time.Second, "192.0.2.1:80", "192.0.2.2:80")
		b.holdsAfter(time.Second, "192.0.2.3:80")
	})
}
