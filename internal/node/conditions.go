package node

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/report"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Condition returns the zero value where the Node has none of this type.
func Condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// SetConditions writes those that differ from the Node's, and makes no call if none does.
func (s *Self) SetConditions(ctx context.Context, wanted ...corev1.NodeCondition) error {
	node, err := s.Get()
	if err != nil {
		return err
	}
	var patch struct {
		Status struct {
			Conditions []corev1.NodeCondition `json:"conditions"`
		} `json:"status"`
	}
	now := metav1.Now()
	for _, condition := range wanted {
		old := Condition(node, condition.Type)
		if old.Status == condition.Status && old.Reason == condition.Reason && old.Message == condition.Message {
			continue
		}
		condition.LastHeartbeatTime, condition.LastTransitionTime = now, now
		if old.Status == condition.Status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
		patch.Status.Conditions = append(patch.Status.Conditions, condition)
	}
	if len(patch.Status.Conditions) == 0 {
		return nil
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	if node, err = s.client.Nodes.PatchStatus(ctx, "", s.Name, body); err == nil {
		s.mirror.Refresh(node)
	}
	return err
}

// isLeaving is true of a node whose machine is going, even if it has neither cordon nor label.
func isLeaving(node *corev1.Node) bool {
	return Condition(node, report.ConditionDrained).Reason == report.ReasonMachineLeaving
}

// maxMessage bounds what every watcher of Nodes is sent.
const maxMessage = 1000

func condition(kind corev1.NodeConditionType, holds bool, reason, message string) corev1.NodeCondition {
	if len(message) > maxMessage {
		message = message[:maxMessage] + "..."
	}
	// The API server would replace a broken character, and the Node would then never look up to date.
	c := corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: strings.ToValidUTF8(message, "")}
	if holds {
		c.Status = corev1.ConditionTrue
	}
	return c
}

// ProtectionCondition is ShutdownProtected.
func ProtectionCondition(p report.Protection) corev1.NodeCondition {
	return condition(report.ConditionProtected, p.Protected, p.Reason, p.Message)
}

// DrainConditions are DrainInProgress and Drained.
func DrainConditions(s drain.Standing) (progress, drained corev1.NodeCondition) {
	if !s.Running && s.Drain.Outcome == "" {
		const message = "no drain is asked for"
		return condition(report.ConditionDraining, false, report.ReasonInService, message),
			condition(report.ConditionDrained, false, report.ReasonInService, message)
	}
	why := report.ReasonRequested
	if s.Forced {
		why = report.ReasonMachineLeaving
	}
	drained = condition(report.ConditionDrained, s.Drain.Outcome == report.Drained, why, cmp.Or(s.Drain.Reason, string(s.Drain.Trigger)))
	if !s.Running {
		outcome := string(s.Drain.Outcome)
		return condition(report.ConditionDraining, false, strings.ToUpper(outcome[:1])+outcome[1:], s.Drain.Summary()), drained
	}
	parts := []string{drained.Message, "until " + s.Drain.Deadline.UTC().Format(time.RFC3339) + " at the latest"}
	for _, st := range s.Drain.Steps {
		if st.State == step.StateWaiting && st.Text != "" {
			parts = append(parts, st.Name+": "+st.Sentence())
		}
	}
	return condition(report.ConditionDraining, true, why, strings.Join(parts, "; ")), drained
}
