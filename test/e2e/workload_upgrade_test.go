//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// The fixtures here are what the first release wrote. They must not follow the code.

// releasedJournal is of a power-off in an earlier boot, which an earlier drain had come before.
const releasedJournal = `{
  "version": 1,
  "drain": {
    "boot": "0b1d7a52-6c1e-4f0a-9d55-3e8f2a7c4b10",
    "started": "2026-01-02T03:04:05Z",
    "saved": "2026-01-02T03:04:06Z",
    "uptime": 86400000000000,
    "notices": [{"source": "shutdown", "reason": "the machine is powering off", "deadline": "2026-01-02T03:09:05Z", "forced": true}]
  },
  "labeled": {"boot": "0b1d7a52-6c1e-4f0a-9d55-3e8f2a7c4b10", "uptime": 86400500000000},
  "last": {
    "trigger": "request",
    "reason": "a drain was requested",
    "started": "2026-01-01T03:04:05Z",
    "deadline": "2026-01-01T03:09:05Z",
    "ended": "2026-01-01T03:04:25Z",
    "outcome": "drained",
    "steps": [{"name": "pods", "state": "done", "text": "2 pods moved", "started": "2026-01-01T03:04:05Z", "ended": "2026-01-01T03:04:25Z"}]
  }
}
`

const releasedNodeMarks = `{"spec": {"unschedulable": true}, "metadata": {
	"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"},
	"annotations": {"nodeagent/cordoned": "2026-01-02T03:04:05Z", "nodeagent/excluded": ""}}}`

// detachAsReleased takes a pod from its ReplicaSet. With relabel it also loses its Service's label, and is held by a budget.
func (s *stage) detachAsReleased(pod corev1.Pod, relabel bool) {
	s.t.Helper()
	owner := pod.OwnerReferences[0]
	owner.Controller, owner.BlockOwnerDeletion = nil, nil
	removed := map[string]string{"pod-template-hash": pod.Labels["pod-template-hash"]}
	labels := `"pod-template-hash": null, "nodeagent/detached": "true"`
	if relabel {
		removed["app"] = pod.Labels["app"]
		labels += fmt.Sprintf(`, "app": null, "nodeagent/held": %q`, pod.UID)
		s.Apply(fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget,
			metadata: {name: nodeagent-%[1]s, ownerReferences: [{apiVersion: v1, kind: Pod, name: %[2]s, uid: %[1]s}]},
			spec: {minAvailable: 1, selector: {matchLabels: {nodeagent/held: %[1]s}}}}`, pod.UID, pod.Name))
	}
	mark := fmt.Sprintf(`{"replicaSet":%q,"labels":%s}`, owner.Name, asJSON(removed))
	s.Kubectl("patch", "pod", pod.Name, "--type=merge", "-p",
		fmt.Sprintf(`{"metadata": {"labels": {%s}, "annotations": {"nodeagent/detached": %q}, "ownerReferences": [%s]}}`, labels, mark, asJSON(owner)))
}

func TestWorkloadsThatTheReleaseDrainedArePutBack(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n := s.Node(1)
	// No node has room for a replacement of the first two.
	s.runWorkloads(
		workloadSpec{name: "detached", on: []int{1}, edit: s.takingMemory(40)},
		workloadSpec{name: "relabelled", on: []int{1}, edit: s.takingMemory(40)},
		workloadSpec{name: "replaced", on: []int{1}},
		workloadSpec{name: "filler", on: []int{2}, noService: true, edit: s.takingMemory(80)},
	)
	detached, relabelled, fates := s.podOn(n, "detached"), s.podOn(n, "relabelled"), s.watchFates()
	s.Kubectl("patch", "node", n.Name, "--type=merge", "-p", releasedNodeMarks)
	s.detachAsReleased(detached, false)
	s.detachAsReleased(relabelled, true)
	s.detachAsReleased(s.podOn(n, "replaced"), true)
	n.WriteFile(journalPath, releasedJournal)
	s.awaitReadyOn(s.Node(2), "replaced", time.Minute)
	if len(s.podsOn(n, "relabelled")) > 0 {
		t.Fatal("the pod came back with no agent, so the scenario proves nothing")
	}

	s.installAgent("", nil)
	s.awaitNoMarks(n)
	s.eventually(time.Minute, "the cordon, the budgets and the journal's drain to go", func() error {
		record, err := readJournal(n)
		cordoned, budgets := s.node(n).Spec.Unschedulable, len(s.budgets())
		return cmp.Or(err, unless(!cordoned && budgets == 0 && record.Drain == nil, "cordoned: %t; %d budgets; the drain is %+v", cordoned, budgets, record.Drain))
	})
	if last := s.lastDrain(n); last.Outcome != api.Drained || stepOf(last, "pods").Text != "2 pods moved" {
		t.Errorf("the journal's last report has become %+v", last)
	}
	s.awaitReady("replaced", 1)
	s.enterThrough(s.Node(2))
	for _, before := range []corev1.Pod{detached, relabelled} {
		name := before.Labels["app"]
		s.awaitReady(name, 1)
		if after := s.podOn(n, name); !fates.of(before).stopping.IsZero() || !maps.Equal(after.Labels, before.Labels) || metav1.GetControllerOf(&after) == nil {
			t.Errorf("%s: want %s back with its labels and its controller, got %s with %v and %v", name, before.Name, after.Name, after.Labels, after.OwnerReferences)
		}
		s.awaitAnswerFrom(n, name)
	}
}
