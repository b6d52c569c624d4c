package node

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Peers asks the API server, and reads only as many Nodes as it takes to answer.
func (s *Self) Peers(ctx context.Context) (drain.Peers, error) {
	var peers drain.Peers
	zone := ""
	if self, err := s.Get(); err == nil {
		zone, peers.ControlPlane = self.Labels[corev1.LabelTopologyZone], IsControlPlane(self)
	}
	visit := func(other *corev1.Node) {
		if other.Name == s.Name || !IsReady(other) || other.DeletionTimestamp != nil || IsLeaving(other) {
			return
		}
		peers.Pods = peers.Pods || takesPods(other)
		if !IsExcluded(other) {
			peers.Traffic = true
			peers.TrafficInZone = peers.TrafficInZone || zone == "" || other.Labels[corev1.LabelTopologyZone] == zone
		}
	}
	// Nodes that leave together often have names that sort together, and each would read all the others.
	const open = "spec.unschedulable=false"
	inZone := corev1.LabelTopologyZone + "=" + zone
	for _, search := range []struct {
		fields, labels string
		answered       func() bool
	}{
		{open, "", func() bool { return peers.Pods && peers.Traffic }},
		{"", "", func() bool { return peers.Traffic }},
		{open, inZone, func() bool { return peers.TrafficInZone || !peers.Traffic }},
		{"", inZone, func() bool { return peers.TrafficInZone || !peers.Traffic }},
	} {
		if search.answered() {
			continue
		}
		err := s.client.Nodes.Each(ctx, kube.Query{Few: true, Fields: search.fields, Labels: search.labels}, func(other *corev1.Node) bool {
			visit(other)
			return !search.answered()
		})
		if err != nil {
			return peers, err
		}
	}
	return peers, nil
}

// closedTaints mark a node that is for the control plane, or is leaving without a cordon.
var closedTaints = []string{controlPlaneRole, legacyControlPlaneRole, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}

func takesPods(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return slices.Contains(closedTaints, taint.Key) && taint.Effect != corev1.TaintEffectPreferNoSchedule
	})
}
