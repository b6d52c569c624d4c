// Package node watches the agent's own Node, and makes and removes the marks on it.
package node

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Self is the agent's own Node. Its watch is all that an idle agent asks of the API server.
type Self struct {
	Name    string
	Changed step.Signal

	client *kube.Client
	mirror *kube.Mirror[corev1.Node]
}

// Watch follows the Node until ctx ends.
func Watch(ctx context.Context, client *kube.Client, name string) *Self {
	s := &Self{Name: name, client: client}
	s.mirror = client.Nodes.Mirror(ctx, kube.Query{Fields: "metadata.name=" + name}, s.Changed.Wake)
	return s
}

// ErrNoNode means that the cluster has no Node of this name.
var ErrNoNode = errors.New("no such Node")

// Get returns the Node as last seen.
func (s *Self) Get() (*corev1.Node, error) {
	nodes, err := s.mirror.Items()
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrNoNode, s.Name)
	}
	return nodes[0], nil
}

// Follow calls visit with the Node now and after each change, until it returns false or ctx ends.
func (s *Self) Follow(ctx context.Context, visit func(*corev1.Node) bool) {
	for {
		changed := s.Changed.Next()
		if node, err := s.Get(); err == nil && !visit(node) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Await returns the Node as soon as it is known.
func (s *Self) Await(ctx context.Context) (*corev1.Node, error) {
	s.Follow(ctx, func(*corev1.Node) bool { return false })
	return s.Get()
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
