package node

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// These annotations say that a mark is the agent's own. Each is written in the same patch as its
// mark, so no crash can leave a mark whose owner is unknown.
const (
	CordonedAnnotation = "nodeagent/cordoned"
	ExcludedAnnotation = "nodeagent/excluded"
)

// Cordon marks the Node unschedulable. A cordon that is there already stays somebody else's.
func (s *Self) Cordon(ctx context.Context) error {
	s.uncordoned.Store(false)
	return s.mark(ctx, func(node *corev1.Node, patch *kube.Patch) {
		if !node.Spec.Unschedulable {
			patch.Spec = &kube.NodeSpecPatch{Unschedulable: true}
			patch.Metadata.Annotations[CordonedAnnotation] = now()
		}
	})
}

// Uncordon removes the agent's own cordon, if there is one.
func (s *Self) Uncordon(ctx context.Context) error {
	s.uncordoned.Store(true)
	return s.change(ctx, func(node *corev1.Node, patch *kube.Patch) {
		if _, noted := node.Annotations[CordonedAnnotation]; noted {
			patch.Metadata.Annotations[CordonedAnnotation] = nil
		}
		if ownsCordon(node) {
			patch.Spec = &kube.NodeSpecPatch{Unschedulable: false}
		}
	})
}

// Exclude sets the label that makes controllers take the node out of their balancers.
func (s *Self) Exclude(ctx context.Context) error {
	return s.mark(ctx, func(node *corev1.Node, patch *kube.Patch) {
		if IsExcluded(node) {
			return
		}
		patch.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = new("true")
		// The annotation holds the value to put back: somebody may have written "false".
		patch.Metadata.Annotations[ExcludedAnnotation] = new(node.Labels[corev1.LabelNodeExcludeBalancers])
	})
}

// Include removes the agent's own exclusion label, if there is one.
func (s *Self) Include(ctx context.Context) error {
	return s.change(ctx, func(node *corev1.Node, patch *kube.Patch) {
		before, noted := node.Annotations[ExcludedAnnotation]
		if !noted {
			return
		}
		patch.Metadata.Annotations[ExcludedAnnotation] = nil
		switch {
		case !ownsLabel(node): // somebody has changed it since
		case isFalse(before):
			patch.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = &before
		default:
			patch.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = nil
		}
	})
}

// Marks says which of the agent's own annotations a Node has.
func Marks(node *corev1.Node) (cordoned, excluded bool) {
	_, cordoned = node.Annotations[CordonedAnnotation]
	_, excluded = node.Annotations[ExcludedAnnotation]
	return cordoned, excluded
}

// HasLeftBalancers reports whether the agent's own exclusion label is set.
func (s *Self) HasLeftBalancers() bool {
	return s.Has(func(node *corev1.Node) bool { _, excluded := Marks(node); return excluded })
}

// IsExcluded reports whether every controller takes the Node's label as an exclusion.
func IsExcluded(node *corev1.Node) bool {
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	return labelled && !isFalse(value)
}

func isFalse(text string) bool {
	value, err := strconv.ParseBool(text)
	return err == nil && !value
}

func now() *string { return new(time.Now().UTC().Format(time.RFC3339)) }

// mark is change with one call, where the Node is as last seen in all that the mark depends on. When a
// drain starts, its conditions, its other mark and the cordon's taint would each cause a conflict.
func (s *Self) mark(ctx context.Context, decide func(*corev1.Node, *kube.Patch)) error {
	if seen, err := s.Live(); err == nil && len(seen.Annotations) > 0 { // a JSON patch cannot add to a missing map
		if patch, needed := patchFor(seen, decide); needed {
			node, err := s.client.MarkNode(ctx, seen, patch)
			if err == nil {
				s.cache.Refresh(node)
			}
			if !apierrors.IsInvalid(err) {
				return unlessDeleted(err)
			}
		}
	}
	return s.change(ctx, decide)
}

func patchFor(node *corev1.Node, decide func(*corev1.Node, *kube.Patch)) (patch kube.Patch, needed bool) {
	patch.Metadata = kube.MetadataPatch{ResourceVersion: node.ResourceVersion, Labels: map[string]*string{}, Annotations: map[string]*string{}}
	decide(node, &patch)
	return patch, len(patch.Metadata.Annotations) > 0
}

// unlessDeleted drops the error for a deleted Node. That has no mark to take back, and needs none:
// it gets no pods, and controllers take it out of their balancers.
func unlessDeleted(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// change sends the patch that decide fills in, on condition that the Node is still as decide saw it.
// It decides on a fresh read: a write whose reply was lost may have landed unseen.
func (s *Self) change(ctx context.Context, decide func(*corev1.Node, *kube.Patch)) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		node, err := s.client.Nodes.Get(ctx, "", s.Name)
		if err != nil {
			return unlessDeleted(err)
		}
		if patch, needed := patchFor(node, decide); needed {
			node, err = s.client.Nodes.Patch(ctx, "", s.Name, patch)
		}
		if err == nil {
			s.cache.Refresh(node)
		}
		if !apierrors.IsConflict(err) || attempt == attempts {
			return unlessDeleted(err)
		}
	}
}
