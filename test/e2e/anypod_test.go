//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/lab"
)

// The control is kubectl drain, which gives up on these pods.
func TestAnyPodLetsTheDrainGoOn(t *testing.T) {
	bothWays(t, func(s *stage) error {
		s.start(lab.Options{})
		s.Kubectl("create", "configmap", "operator")
		owned := fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: operator, controller: true, uid: %s}]",
			s.Kubectl("get", "configmap", "operator", "-o", "jsonpath={.metadata.uid}"))
		pod := func(name, metadata, container string) {
			s.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}, %s}, spec: {nodeName: n1, restartPolicy: Never, containers: [{name: c, image: %q, %s}]}}",
				name, metadata, lab.BusyboxImage, container))
		}
		pod("unknown", owned, "")
		pod("shell", "", "stdin: true, tty: true")
		pod("finished", owned, `command: ["true"]`)
		pod("finalized", "finalizers: [lab.example/never], "+owned, "")
		pod("precious", `annotations: {karpenter.sh/do-not-disrupt: "true"}, `+owned, "")
		s.onlyOn(1, func() {
			s.Kubectl("create", "job", "job", "--image", lab.BusyboxImage)
			s.eventually(time.Minute, "the Job's pod", func() error { return unless(len(s.pods("job-name=job")) > 0, "none") })
			s.Kubectl("wait", "--for=condition=Ready", "pod", "-l", "job-name=job")
		})
		s.deploy(app{name: "critical", on: []int{1}, edit: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.PriorityClassName = "system-cluster-critical"
		}})
		noSurge := func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }
		s.deploy(app{name: "twice", on: []int{1}, edit: noSurge})
		s.budget("first", "twice", "minAvailable: 0")
		s.budget("second", "twice", "maxUnavailable: 1")
		s.deploy(app{name: "blocked", on: []int{1}, edit: noSurge})
		s.budget("strict", "blocked", "minAvailable: 1")
		s.Kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/finished")
		s.installAgent("", nil)

		if s.control {
			_, err := s.TryKubectl("drain", "n1", "--ignore-daemonsets", "--timeout=5s")
			return err
		}
		n, stop := s.Node(1), s.watchOutages()
		n.Poweroff()
		s.awaitLog(n, patience, "(the budget strict)")
		s.eventually(wholeDrain, "the others to go meanwhile", func() error {
			left := len(s.pods("app=unknown")) + len(s.pods("job-name=job")) // the Job starts another
			return unless(left == 1 && strings.Contains(s.agentLog(n), `evicted a pod" pod=default/twice`), "%d are left", left)
		})
		s.Kubectl("delete", "pdb", "strict")
		s.awaitLog(n, patience, `evicted a pod" pod=default/critical`)
		s.Kubectl("annotate", "pod", "precious", "karpenter.sh/do-not-disrupt-")
		n.WaitOff(wholeDrain)

		var order []string
		for _, name := range stop().order {
			first, _, _ := strings.Cut(name, "-")
			order = append(order, first)
		}
		if len(order) != 7 {
			return fmt.Errorf("want seven pods evicted, and neither the shell nor the finished one, got %v", order)
		}
		s.wantOnlyProblemsOf(n, ledger.NoEndpoint, "blocked", "twice")
		return unless(order[4] == "blocked" && slices.Equal(order[5:], []string{"critical", "precious"}),
			"the pods went in the order %v", order)
	})
}
