package node

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
)

// The API server notes in managedFields who last wrote each field. The cache drops that, so these
// need a Node that has been read afresh.

// fieldManager is the agent's name there, which the API server takes from its User-Agent.
const fieldManager = "nodeagent"

type fieldSet map[string]fieldSet

// writers says whether the agent has written the field at a path, and whether anybody else has.
func writers(node *corev1.Node, path ...string) (agent, other bool) {
	for _, entry := range node.ManagedFields {
		var fields fieldSet
		// The API server's own name for whoever wrote before it kept track.
		if entry.Manager == "before-first-apply" || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for _, key := range path {
			fields = fields[key]
		}
		if fields != nil {
			agent, other = agent || entry.Manager == fieldManager, other || entry.Manager != fieldManager
		}
	}
	return agent, other
}

// takenOver is true where somebody has set a mark since the agent did. A Node from a backup has one
// writer for all, and there the annotation decides.
func takenOver(node *corev1.Node, annotation string, mark ...string) bool {
	noted, _ := writers(node, "f:metadata", "f:annotations", "f:"+annotation)
	_, other := writers(node, mark...)
	return noted && other
}

func ownsCordon(node *corev1.Node) bool {
	_, noted := node.Annotations[CordonedAnnotation]
	return noted && node.Spec.Unschedulable && !takenOver(node, CordonedAnnotation, "f:spec", "f:unschedulable")
}

func ownsLabel(node *corev1.Node) bool {
	_, noted := node.Annotations[ExcludedAnnotation]
	return noted && node.Labels[corev1.LabelNodeExcludeBalancers] == "true" &&
		!takenOver(node, ExcludedAnnotation, "f:metadata", "f:labels", "f:"+corev1.LabelNodeExcludeBalancers)
}

// drainReasons are all that the agent gives in DrainInProgress and Drained, in lower case.
var drainReasons = []string{
	strings.ToLower(api.ReasonInService), strings.ToLower(api.ReasonReturning), strings.ToLower(api.ReasonRequested), strings.ToLower(api.ReasonMachineLeaving),
	string(api.Drained), string(api.Incomplete), string(api.Failed), string(api.Cancelled), string(api.Skipped),
}

// isForeign is true of a DrainInProgress or Drained that another tool has set. Kubernetes defines both for all.
func isForeign(node *corev1.Node, kind corev1.NodeConditionType) bool {
	shown := Condition(node, kind)
	if shown.Type == "" || kind == api.ConditionProtected {
		return false
	}
	return !slices.Contains(drainReasons, strings.ToLower(shown.Reason)) || slices.ContainsFunc([]string{"f:status", "f:reason", "f:message"}, func(field string) bool {
		_, other := writers(node, "f:status", "f:conditions", `k:{"type":"`+string(kind)+`"}`, field)
		return other
	})
}

// judged is a condition whose writer is known.
type judged struct {
	corev1.NodeCondition
	foreign bool
}

// WithoutForeign leaves out the conditions that would replace another tool's. It reads the Node
// once for each that it has not written itself. It belongs to the goroutine that calls SetConditions.
func (s *Self) WithoutForeign(ctx context.Context, wanted ...corev1.NodeCondition) ([]corev1.NodeCondition, error) {
	node, err := s.Live()
	if err != nil {
		return nil, err
	}
	var own []corev1.NodeCondition
	for _, condition := range wanted {
		if shown := Condition(node, condition.Type); shown.Type != "" && !saysTheSame(shown, condition) {
			verdict := s.judged[condition.Type]
			if !saysTheSame(verdict.NodeCondition, shown) {
				fresh, err := s.client.Nodes.Get(ctx, "", s.Name)
				if err != nil {
					return nil, err
				}
				verdict = judged{Condition(fresh, condition.Type), isForeign(fresh, condition.Type)}
				s.judged[condition.Type] = verdict
			}
			if verdict.foreign {
				continue
			}
		}
		own = append(own, condition)
	}
	return own, nil
}
