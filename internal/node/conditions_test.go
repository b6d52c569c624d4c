package node

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func TestConditionsSayWhereTheNodeStands(t *testing.T) {
	waiting := api.Drain{Steps: []api.Step{{Name: "pods", State: step.StateWaiting, Text: strings.Repeat("é", 2000)}}}
	for want, snapshot := range map[string]drain.Snapshot{
		"False InService, False InService":          {},
		"True Requested, False Requested":           {Running: true, Drain: waiting},
		"True MachineLeaving, False MachineLeaving": {Running: true, Forced: true, Drain: waiting},
		"False Drained, True Requested":             {Drain: api.Drain{Outcome: api.Drained}},
		"False Failed, False Requested":             {Drain: api.Drain{Outcome: api.Failed}},
		"False Incomplete, False MachineLeaving":    {Forced: true, Drain: api.Drain{Outcome: api.Incomplete}},
	} {
		progress, drained := DrainConditions(snapshot, false)
		if got := string(progress.Status) + " " + progress.Reason + ", " + string(drained.Status) + " " + drained.Reason; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if len(progress.Message) > maxMessage+3 || !utf8.ValidString(progress.Message) ||
			snapshot.Running != strings.Contains(progress.Message, "pods: waiting for é") {
			t.Errorf("%s: the message is %q", want, progress.Message)
		}
	}
}

func TestOnlyANodeWhoseMachineGoesIsNoPeer(t *testing.T) {
	for _, forced := range []bool{false, true} {
		_, drained := DrainConditions(drain.Snapshot{Running: true, Forced: forced}, false)
		other := readyNode("n2", func(n *corev1.Node) { n.Status.Conditions = append(n.Status.Conditions, drained) })
		api := &nodeAPI{own: readyNode("n1"), others: []*corev1.Node{other}}
		if peers, err := api.start(t).Peers(t.Context()); err != nil || peers.Traffic == forced || peers.Pods == forced {
			t.Errorf("forced %t: got %+v, %v", forced, peers, err)
		}
	}
}

func TestOnlyAnAgentWithNoPodRenewsItsCondition(t *testing.T) {
	for _, inPod := range []bool{false, true} {
		for _, age := range []time.Duration{RenewEvery / 2, RenewEvery} {
			wanted := ProtectionCondition(api.Protection{Protected: true}, inPod)
			api := &nodeAPI{own: readyNode("n1")}
			api.own.Status.Conditions = []corev1.NodeCondition{wanted}
			api.own.Status.Conditions[0].LastHeartbeatTime.Time = time.Now().Add(-age)
			if err := api.start(t).SetConditions(t.Context(), wanted); err != nil || (api.patches == 1) != (!inPod && age == RenewEvery) {
				t.Errorf("in a pod: %t, after %s: %d patches, %v", inPod, age, api.patches, err)
			}
		}
	}
}
