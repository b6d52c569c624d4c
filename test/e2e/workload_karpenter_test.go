//go:build lab

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// The test plays Karpenter, which taints a node, starts its successor, and only then deletes the Node.
// Each half is the other's control.
func TestWorkloadsWaitUntilKarpenterDeletesTheNode(t *testing.T) {
	const taint = "karpenter.sh/disrupted"
	s := &stage{t: t}
	s.start(lab.Options{})
	n, both := s.Node(1), []int{1, 2}
	s.runWorkloads(
		workloadSpec{name: "replaced", on: []int{1}},
		workloadSpec{name: "recreated", on: both, spec: recreateStrategy},
		workloadSpec{name: "members", kind: "StatefulSet", on: both},
		workloadSpec{name: "protected", on: []int{1}, edit: annotatedWith(doNotDisrupt, "true")},
	)
	s.installAgent("triggers: {taints: ["+taint+"]}", nil)
	s.enterThrough(s.Node(2))
	replaced, recreated, member, protected := s.podOn(n, "replaced"), s.podOn(n, "recreated"), s.podOn(n, "members"), s.podOn(n, "protected")
	fates, clients := s.watchFates(), s.loadServices(load.Options{Rate: 30}, "replaced", "recreated", "members", "protected")
	isExcluded := func() bool { return metav1.HasLabel(s.node(n).ObjectMeta, corev1.LabelNodeExcludeBalancers) }

	s.Kubectl("patch", "node", n.Name, "--type=merge", "-p", `{"metadata": {"finalizers": ["karpenter.sh/termination"]}}`)
	s.Kubectl("taint", "node", n.Name, taint+":NoSchedule")
	fates.awaitStopping(time.Minute, replaced)
	time.Sleep(aftermath)
	fates.wantUntouched(recreated, member, protected)
	if isExcluded() {
		t.Error("the node left its balancers on the taint alone")
	}

	s.Kubectl("delete", "node", n.Name, "--wait=false")
	fates.awaitStopping(time.Minute, recreated, member)
	s.eventually(time.Minute, "the node to leave its balancers", func() error { return unless(isExcluded(), "it has no label") })
	time.Sleep(podSettleTime)
	fates.wantUntouched(protected)
	s.wantEachSpared(clients)
}
