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

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Condition returns the zero value where the Node has none of this type.
func Condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// IsReady goes by the Node's condition, which is true for most of a minute after a power-off.
func IsReady(node *corev1.Node) bool {
	return Condition(node, corev1.NodeReady).Status == corev1.ConditionTrue
}

func saysTheSame(a, b corev1.NodeCondition) bool {
	return a.Status == b.Status && a.Reason == b.Reason && a.Message == b.Message
}

// SetConditions writes those that differ from the Node's or are due to be renewed, and makes no call if none is.
func (s *Self) SetConditions(ctx context.Context, wanted ...corev1.NodeCondition) error {
	node, err := s.Live()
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
		if saysTheSame(old, condition) && (!IsRenewed(old) || now.Sub(old.LastHeartbeatTime.Time).Abs() < RenewEvery) {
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
		for _, written := range patch.Status.Conditions {
			s.judged[written.Type] = judged{NodeCondition: written}
		}
		s.cache.Refresh(node)
	}
	return unlessDeleted(err)
}

// IsLeaving is true of a node whose machine is going, even if it has neither cordon nor label.
func IsLeaving(node *corev1.Node) bool {
	return Condition(node, api.ConditionDrained).Reason == api.ReasonMachineLeaving
}

// maxMessage bounds what every watcher of Nodes is sent.
const maxMessage = 1000

func condition(kind corev1.NodeConditionType, holds bool, reason, message string) corev1.NodeCondition {
	// The API server would replace a broken character, and the Node would then never look up to date.
	c := corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: strings.ToValidUTF8(api.Clip(message, maxMessage), "")}
	if holds {
		c.Status = corev1.ConditionTrue
	}
	return c
}

// An agent that is removed may lose its credentials before it can set ShutdownProtected to False. So the message
// of a True one starts with how a reader can tell that the agent still runs: by its pod, or else by a heartbeat.
const (
	whilePodRuns = "while the agent's pod runs, "
	whileRenewed = "while the host's agent renews this condition, "
	// RenewEvery is as often as kubelet renews its own conditions.
	RenewEvery = 5 * time.Minute
)

// ProtectionCondition is ShutdownProtected.
func ProtectionCondition(p api.Protection, inPod bool) corev1.NodeCondition {
	switch {
	case p.Protected && inPod:
		p.Message = whilePodRuns + p.Message
	case p.Protected:
		p.Message = whileRenewed + p.Message
	}
	return condition(api.ConditionProtected, p.Protected, p.Reason, p.Message)
}

// ProtectionOf is what ShutdownProtected claims, without what that rests on.
func ProtectionOf(c corev1.NodeCondition) api.Protection {
	message := strings.TrimPrefix(strings.TrimPrefix(c.Message, whilePodRuns), whileRenewed)
	return api.Protection{Protected: c.Status == corev1.ConditionTrue, Reason: c.Reason, Message: message}
}

// IsRenewed is true of a condition whose writer has no pod, and shows by a heartbeat that it runs.
func IsRenewed(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Message, whileRenewed) }

// NotBackInFull starts what is said of a node that is in service, and does not serve as before.
const NotBackInFull = "it is not back in full: waiting for "

// DrainConditions are DrainInProgress and Drained.
func DrainConditions(s drain.Snapshot, recovering bool) (progress, drained corev1.NodeCondition) {
	if !s.Running && s.Drain.Outcome == "" {
		const message = "no drain is asked for"
		progress = condition(api.ConditionDraining, false, api.ReasonInService, message)
		if s.State() == api.Returning {
			progress = condition(api.ConditionDraining, false, api.ReasonReturning, "the drain is being undone, and the node may still be out of a load balancer")
		} else if recovering {
			progress.Message = NotBackInFull + "its pods or load balancers"
		}
		return progress, condition(api.ConditionDrained, false, api.ReasonInService, message)
	}
	why := api.ReasonRequested
	if s.Forced {
		why = api.ReasonMachineLeaving
	}
	drained = condition(api.ConditionDrained, s.Drain.Outcome == api.Drained, why, cmp.Or(s.Drain.Reason, string(s.Drain.Trigger)))
	if !s.Running {
		outcome := string(s.Drain.Outcome)
		return condition(api.ConditionDraining, false, strings.ToUpper(outcome[:1])+outcome[1:], s.Drain.Summary()), drained
	}
	parts := []string{drained.Message, "until " + s.Drain.Deadline.UTC().Format(time.RFC3339) + " at the latest"}
	for _, st := range s.Drain.Steps {
		if st.State == step.StateWaiting && st.Text != "" {
			parts = append(parts, st.Name+": "+st.Sentence())
		}
	}
	return condition(api.ConditionDraining, true, why, strings.Join(parts, "; ")), drained
}
