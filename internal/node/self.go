// Package node watches the agent's own Node, and makes and removes the marks on it.
package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Self is the agent's own Node. Its watch is all that an idle agent asks of the API server.
type Self struct {
	Name    string
	Changed step.Signal

	client *kube.Client
	cache  *kube.Cache[corev1.Node]
	// last outlives the Node's deletion.
	last atomic.Pointer[corev1.Node]
	// uncordoned means that the agent has itself taken back the cordon that it last asked for.
	uncordoned atomic.Bool
	judged     map[corev1.NodeConditionType]judged
}

// Watch follows the Node until ctx ends.
func Watch(ctx context.Context, client *kube.Client, name string) *Self {
	s := &Self{Name: name, client: client, judged: map[corev1.NodeConditionType]judged{}}
	s.cache = client.Nodes.Cache(ctx, kube.Query{Fields: "metadata.name=" + name}, s.Changed.Wake)
	return s
}

// ErrNoNode means that the cluster has no Node of this name.
var ErrNoNode = errors.New("no such Node")

// Get returns the Node as last seen, even if it has been deleted since: a drain still needs its
// addresses and its timeout.
func (s *Self) Get() (*corev1.Node, error) {
	node, err := s.Live()
	if last := s.last.Load(); errors.Is(err, ErrNoNode) && last != nil {
		deleted := *last
		deleted.Status.VolumesAttached = nil // nobody would say that they have been detached
		return &deleted, nil
	}
	return node, err
}

// Live is Get for those who write to the Node or wait for it. It fails once the Node has been deleted.
func (s *Self) Live() (*corev1.Node, error) {
	nodes, err := s.cache.Items()
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrNoNode, s.Name)
	}
	s.last.Store(nodes[0])
	return nodes[0], nil
}

// Follow calls visit with the Node now and after each change, until it returns false or ctx ends.
func (s *Self) Follow(ctx context.Context, visit func(*corev1.Node) bool) {
	s.Changed.Follow(ctx, func() bool {
		node, err := s.Get()
		return err != nil || visit(node)
	})
}

// Await returns as soon as the Node is known, or known not to exist.
func (s *Self) Await(ctx context.Context) (node *corev1.Node, err error) {
	s.Changed.Follow(ctx, func() bool {
		node, err = s.Get()
		return err != nil && !errors.Is(err, ErrNoNode)
	})
	return node, err
}

// AwaitBriefly is Await for a start that must go on without the API server.
func (s *Self) AwaitBriefly(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := s.Await(ctx)
	return err
}

// Annotated is what those who talk through the Node's annotations need of Self.
type Annotated interface {
	Live() (*corev1.Node, error)
	NextChange() <-chan struct{}
	Annotate(ctx context.Context, changes map[string]*string) (*corev1.Node, error)
}

// NextChange returns a channel that is closed when the Node has changed.
func (s *Self) NextChange() <-chan struct{} { return s.Changed.Next() }

// Annotate changes the Node's annotations. A nil value removes its key.
func (s *Self) Annotate(ctx context.Context, changes map[string]*string) (*corev1.Node, error) {
	return s.client.Nodes.Patch(ctx, "", s.Name, kube.Patch{Metadata: kube.MetadataPatch{Annotations: changes}})
}

// Has reports whether the Node, as last seen, passes the test.
func (s *Self) Has(test func(*corev1.Node) bool) bool {
	node, err := s.Get()
	return err == nil && test(node)
}

// HasVolumes reports whether the Node lists any attached volume.
func (s *Self) HasVolumes() bool {
	return s.Has(func(node *corev1.Node) bool { return len(node.Status.VolumesAttached) > 0 })
}

// WhyNoAgent is empty unless the Node is of a kind that can run none.
func WhyNoAgent(node *corev1.Node) string {
	switch os := node.Labels[corev1.LabelOSStable]; {
	case node.Labels["eks.amazonaws.com/compute-type"] == "fargate", node.Labels["type"] == "virtual-kubelet":
		return "it is a virtual node, which runs no agent"
	case os != "" && os != "linux":
		return "it runs " + os + ", and the agent needs Linux"
	}
	return ""
}

// IsControlPlane reports whether a Node runs the control plane.
func IsControlPlane(node *corev1.Node) bool {
	_, current := node.Labels[controlPlaneRole]
	_, legacy := node.Labels[legacyControlPlaneRole]
	return current || legacy
}

const (
	controlPlaneRole       = "node-role.kubernetes.io/control-plane"
	legacyControlPlaneRole = "node-role.kubernetes.io/master"
)
