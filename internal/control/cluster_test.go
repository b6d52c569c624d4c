package control

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/report"
)

func TestAConditionIsBelievedOnlyWhileItsWriterMayRun(t *testing.T) {
	claim := report.Protection{Protected: true, Reason: report.ReasonLockHeld}
	protected, renewed := node.ProtectionCondition(claim, true), node.ProtectionCondition(claim, false)
	lapsed := renewed
	renewed.LastHeartbeatTime.Time, lapsed.LastHeartbeatTime.Time = time.Now().Add(-node.RenewEvery), time.Now().Add(-2*node.RenewEvery)
	notReady := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse}
	running := agentPod{name: "p", running: true}
	off := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}
	for name, c := range map[string]struct {
		conditions []corev1.NodeCondition
		pod        agentPod
		want       string
	}{
		"a running pod": {[]corev1.NodeCondition{protected}, running, report.ReasonLockHeld},
		"host mode":     {[]corev1.NodeCondition{renewed}, agentPod{}, report.ReasonLockHeld},
		"a silent host": {[]corev1.NodeCondition{lapsed}, agentPod{}, report.ReasonAgentStopped},
		"a deleted pod": {[]corev1.NodeCondition{protected}, agentPod{}, report.ReasonAgentStopped},
		"pods unlisted": {[]corev1.NodeCondition{protected}, agentPod{unlisted: true}, report.ReasonUnknown},
		"not Ready":     {[]corev1.NodeCondition{protected, notReady}, running, ReasonNotReady},
		"a crashed pod": {[]corev1.NodeCondition{protected}, agentPod{name: "p"}, report.ReasonAgentStopped},
		"a node gone":   {[]corev1.NodeCondition{protected, off}, running, ReasonNotReady},
		"no agent":      {nil, agentPod{}, ReasonNoAgent},
	} {
		got := statusOf(&corev1.Node{Status: corev1.NodeStatus{Conditions: c.conditions}}, c.pod).Protection
		if got.Reason != c.want || got.Protected != (c.want == report.ReasonLockHeld) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestANodeUncordonedBehindItsAgentIsNotDrained(t *testing.T) {
	for cordoned, want := range map[bool]report.Outcome{true: report.Drained, false: report.Incomplete} {
		seen := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: cordoned}}
		seen.Annotations = map[string]string{node.CordonedAnnotation: "then"}
		seen.Status.Conditions = []corev1.NodeCondition{{Type: report.ConditionDraining, Status: corev1.ConditionFalse, Reason: "Drained"}}
		if got := statusOf(seen, agentPod{}).Outcome; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAWatchDoesNotVouchForASilentAgent(t *testing.T) {
	last := heard{Status: report.Status{Protection: report.Protection{Protected: true}, Stale: "no answer"}}
	if got := last.now().Protection; got.Protected || got.Reason != report.ReasonUnknown {
		t.Errorf("got %+v", got)
	}
}
