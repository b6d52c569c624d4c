package agentcheck

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
)

// Verdict is what is known of the node or a pod.
type Verdict int

// The verdicts.
const (
	// Unknown changes nothing in HAProxy.
	Unknown Verdict = iota
	Leaving
	Staying
)

// World is what the agent knows at one moment.
type World struct {
	// Node is nil, and Pods is empty, until they have been read.
	Node *corev1.Node
	Pods []*corev1.Pod
	// Draining is true while this node is being drained, and Unsettled until any drain has been undone.
	// They differ after a restart, when the drain has yet to find out again what is leaving.
	Draining, Unsettled bool
	// IsLeaving is the drain's word on a pod. It may be nil.
	IsLeaving func(netip.Addr) bool
}

// Judge takes the zero address, and any of the node's own, for the node.
func (w World) Judge(addr netip.Addr) Verdict {
	judge := w.judgePod
	if !addr.IsValid() || w.Node != nil && slices.Contains(kube.NodeAddrs(w.Node), addr) {
		judge = w.judgeNode
	}
	if verdict := judge(addr); verdict != Staying || !w.Unsettled {
		return verdict
	}
	return Unknown
}

// judgeNode goes by the exclusion label, which is set once the traffic has somewhere else to go.
// Somebody else's label counts only in a drain: kubeadm leaves one on every control-plane node.
func (w World) judgeNode(netip.Addr) Verdict {
	if w.Node == nil {
		return Unknown
	}
	if _, own := w.Node.Annotations[node.ExcludedAnnotation]; node.IsExcluded(w.Node) && (own || w.Draining) {
		return Leaving
	}
	return Staying
}

func (w World) judgePod(addr netip.Addr) Verdict {
	verdict := Unknown
	for _, pod := range w.Pods {
		switch {
		case pod.Spec.HostNetwork || !slices.Contains(kube.PodAddrs(pod), addr):
		case pod.DeletionTimestamp != nil:
			verdict = Leaving // unless a new pod has the address already
		case kube.IsFinished(pod):
		case w.IsLeaving != nil && w.IsLeaving(addr):
			return Leaving
		default:
			return Staying
		}
	}
	return verdict
}
