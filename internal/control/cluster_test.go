package control

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/report"
)

func TestAConditionIsBelievedOnlyWhileItsWriterMayRun(t *testing.T) {
	protected := corev1.NodeCondition{Type: report.ConditionProtected, Status: corev1.ConditionTrue, Reason: report.ReasonLockHeld}
	off := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}
	for name, c := range map[string]struct {
		conditions []corev1.NodeCondition
		pod        agentPod
		want       string
	}{
		"a running pod": {[]corev1.NodeCondition{protected}, agentPod{"p", true}, report.ReasonLockHeld},
		"host mode":     {[]corev1.NodeCondition{protected}, agentPod{}, report.ReasonLockHeld},
		"a crashed pod": {[]corev1.NodeCondition{protected}, agentPod{"p", false}, report.ReasonAgentStopped},
		"a node gone":   {[]corev1.NodeCondition{protected, off}, agentPod{"p", true}, ReasonNotReady},
		"no agent":      {nil, agentPod{}, ReasonNoAgent},
	} {
		got := statusOf(&corev1.Node{Status: corev1.NodeStatus{Conditions: c.conditions}}, c.pod).Protection
		if got.Reason != c.want || got.Protected != (c.want == report.ReasonLockHeld) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
