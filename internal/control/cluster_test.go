package control

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/node"
)

func TestAConditionIsBelievedOnlyWhileItsWriterMayRun(t *testing.T) {
	claim := api.Protection{Protected: true, Reason: api.ReasonLockHeld}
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
		"a running pod": {[]corev1.NodeCondition{protected}, running, api.ReasonLockHeld},
		"host mode":     {[]corev1.NodeCondition{renewed}, agentPod{}, api.ReasonLockHeld},
		"a silent host": {[]corev1.NodeCondition{lapsed}, agentPod{}, api.ReasonAgentStopped},
		"a deleted pod": {[]corev1.NodeCondition{protected}, agentPod{}, api.ReasonAgentStopped},
		"pods unlisted": {[]corev1.NodeCondition{protected}, agentPod{unlisted: true}, api.ReasonUnknown},
		"not Ready":     {[]corev1.NodeCondition{protected, notReady}, running, ReasonNotReady},
		"a crashed pod": {[]corev1.NodeCondition{protected}, agentPod{name: "p"}, api.ReasonAgentStopped},
		"a node gone":   {[]corev1.NodeCondition{protected, off}, running, ReasonNotReady},
		"no agent":      {nil, agentPod{}, ReasonNoAgent},
	} {
		got := statusOf(&corev1.Node{Status: corev1.NodeStatus{Conditions: c.conditions}}, c.pod).Protection
		if got.Reason != c.want || got.Protected != (c.want == api.ReasonLockHeld) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestANodeUncordonedBehindItsAgentIsNotDrained(t *testing.T) {
	for cordoned, want := range map[bool]api.Outcome{true: api.Drained, false: api.Incomplete} {
		seen := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: cordoned}}
		seen.Annotations = map[string]string{node.CordonedAnnotation: "then"}
		seen.Status.Conditions = []corev1.NodeCondition{{Type: api.ConditionDraining, Status: corev1.ConditionFalse, Reason: "Drained"}}
		if got := statusOf(seen, agentPod{}).Outcome; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAWatchDoesNotVouchForASilentAgent(t *testing.T) {
	last := heard{Status: api.Status{Protection: api.Protection{Protected: true}, Stale: "no answer"}}
	if got := last.now().Protection; got.Protected || got.Reason != api.ReasonUnknown {
		t.Errorf("got %+v", got)
	}
}

func TestCheckOfTheCluster(t *testing.T) {
	protected := node.ProtectionCondition(api.Protection{Protected: true, Reason: api.ReasonLockHeld}, true)
	draining, _ := node.DrainConditions(drain.Snapshot{Running: true}, false)
	recovering, _ := node.DrainConditions(drain.Snapshot{}, true)
	recovered, _ := node.DrainConditions(drain.Snapshot{}, false)
	running := agentPod{name: "p", running: true}
	for name, c := range map[string]struct {
		os         string
		conditions []corev1.NodeCondition
		pod        agentPod
		fails      bool
	}{
		"a running drain":             {"linux", []corev1.NodeCondition{protected, draining}, running, false},
		"a drain whose agent is gone": {"linux", []corev1.NodeCondition{protected, draining}, agentPod{}, true},
		"not back in full":            {"linux", []corev1.NodeCondition{protected, recovering}, running, true},
		"back":                        {"linux", []corev1.NodeCondition{protected, recovered}, running, false},
		"no agent":                    {"linux", nil, agentPod{}, true},
		"no agent possible":           {"windows", nil, agentPod{}, false},
	} {
		n := &corev1.Node{Status: corev1.NodeStatus{Conditions: c.conditions}}
		n.Labels = map[string]string{corev1.LabelOSStable: c.os}
		if got := statusOf(n, c.pod); got.IsAlarming() != c.fails {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheClustersStatusSaysWhereANodeReallyIs(t *testing.T) {
	protected := node.ProtectionCondition(api.Protection{Protected: true, Reason: api.ReasonLockHeld}, true)
	after := func(reason string) corev1.NodeCondition {
		return corev1.NodeCondition{Type: api.ConditionDraining, Status: corev1.ConditionFalse, Reason: reason}
	}
	for name, c := range map[string]struct {
		conditions   []corev1.NodeCondition
		state        api.State
		off, serving bool
	}{
		"in service":       {[]corev1.NodeCondition{protected}, api.InService, false, false},
		"just powered off": {[]corev1.NodeCondition{node.ProtectionCondition(api.MachineLeaving(), true), after("Drained")}, api.Out, true, false},
		"lost":             {[]corev1.NodeCondition{protected, {Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}, api.Out, true, false},
		"being put back":   {[]corev1.NodeCondition{protected, after(api.ReasonReturning)}, api.Returning, false, false},
		"the last one":     {[]corev1.NodeCondition{protected, after("Incomplete")}, api.Out, false, true},
	} {
		got := statusOf(&corev1.Node{Status: corev1.NodeStatus{Conditions: c.conditions}}, agentPod{name: "p", running: true})
		if got.State != c.state || got.Off != c.off || got.StillServing != c.serving || got.IsAlarming() != (c.state != api.InService) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
