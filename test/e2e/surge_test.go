//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// noBalancer is for scenarios whose clients come in through the node that stays.
const noBalancer = "balancers: {settle: 1s}\n"

// loadVia starts a load on each NodePort of a node, all at once.
func (s *stage) loadVia(n *lab.Node, ports ...int32) []*load.Generator {
	var loads []*load.Generator
	for _, port := range ports {
		s.awaitServing(fmt.Sprint(n.IP, ":", port))
	}
	for _, port := range ports {
		generator := load.Start(load.Options{Addr: fmt.Sprint(n.IP, ":", port), Rate: 20})
		s.t.Cleanup(func() { generator.Stop() })
		loads = append(loads, generator)
	}
	time.Sleep(3 * time.Second)
	return loads
}

func (s *stage) policyOn(name, key, value string) {
	s.Apply(fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {podSelector: {matchLabels: {%s: %s}}}}",
		name, key, value))
}

func (s *stage) wantNoDetachedPod() {
	s.t.Helper()
	if detached := s.pods("nodeagent/detached"); len(detached) > 0 {
		s.t.Errorf("%d pods were left detached, among them %s", len(detached), detached[0].Name)
	}
}

func TestSurgeLosesNoRequest(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		slow := func(d *appsv1.Deployment) { slowStart(&d.Spec.Template, 2*time.Second) }
		s.deploy(app{name: "one", on: []int{1}, nodePorts: []int32{30001}, edit: slow})
		s.deploy(app{name: "two", on: []int{1, 1}, nodePorts: []int32{30002}, edit: slow})
		s.budget("two", "two", "maxUnavailable: 0")
		s.deploy(app{name: "scaled", on: []int{1}, nodePorts: []int32{30003}, edit: slow})
		s.Apply(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaled},
			spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}, minReplicas: 1, maxReplicas: 3}}`)
		s.deploy(app{name: "rolling", on: []int{1}, nodePorts: []int32{30004}})
		s.onlyOn(2, func() {
			s.Kubectl("set", "env", "deployment/rolling", "READY_AFTER=1h")
			s.Kubectl("wait", "--for=condition=PodScheduled", "pod", "-l", "app=rolling")
		})
		s.deploy(app{name: "guarded", on: []int{1}, nodePorts: []int32{30005}})
		s.policyOn("guarded", "app", "guarded")
		s.installAgent(noBalancer+"pods: {maxReplacements: 3}", nil)

		loads := s.loadVia(s.Node(2), 30001, 30002, 30003, 30004, 30005)
		s.Node(1).Poweroff()
		s.Kubectl("patch", "hpa", "scaled", "-p", `{"spec":{"minReplicas":2}}`)
		s.Node(1).WaitOff(wholeDrain)
		time.Sleep(aftermath)
		if s.control {
			return total(loads...)
		}
		s.wantLog(s.Node(1), "done: 6 pods moved", drainedCleanly)
		log := s.agentLog(s.Node(1))
		if atOnce := strings.Count(log[:strings.Index(log, "took a pod out")], "started a replacement"); atOnce > 4 {
			// The fourth can start in the same pass in which the first is found Ready.
			s.t.Errorf("%d replacements were started before the first was Ready, with a limit of 3", atOnce)
		}
		s.wantNoDetachedPod()
		s.awaitReady("two", 2)
		s.awaitReady("scaled", 2)
		return total(loads...)
	})
}

func TestSurgeFallsBackCleanly(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		s.deploy(app{name: "apart", on: []int{1, 2}, nodePorts: []int32{30001}, edit: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: d.Spec.Selector}},
			}}
		}})
		s.Apply(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: rationed}, value: 1}`)
		s.deploy(app{name: "rationed", on: []int{1, 2}, nodePorts: []int32{30002}, edit: func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.PriorityClassName = "rationed"
		}})
		s.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: rationed}, spec: {hard: {pods: "2"},
			scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [rationed]}]}}}`)
		s.deploy(app{name: "large", on: []int{1, 2}, nodePorts: []int32{30003}, edit: func(d *appsv1.Deployment) {
			memory := s.node(s.Node(1)).Status.Allocatable.Memory()
			memory.Set(memory.Value() * 6 / 10)
			d.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: *memory}
		}})
		s.deploy(app{name: "recreate", on: []int{1}, edit: func(d *appsv1.Deployment) {
			d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		}})
		s.deploy(app{name: "policed", on: []int{1}})
		s.policyOn("policed", "app", "policed")
		annotated := func(name, value string) app {
			return app{name: name, on: []int{1}, edit: func(d *appsv1.Deployment) { d.Spec.Template.Annotations["nodeagent/replace-first"] = value }}
		}
		s.deploy(annotated("optout", "false"))
		s.deploy(annotated("typo", "nope"))
		s.installAgent(noBalancer, nil)

		loads := s.loadVia(s.Node(2), 30001, 30002, 30003)
		s.wantOffWithin(s.powerOff(s.Node(1), wholeDrain), noTimer)
		if s.control {
			return total(loads...)
		}
		s.wantLog(s.Node(1), "anti-affinity", "exceeded quota", "Insufficient memory", "done: 7 pods moved")
		s.wantOnlyProblemsOf(s.Node(1), ledger.NoEndpoint, "optout", "recreate")
		if log := s.agentLog(s.Node(1)); !strings.Contains(log, `replacement" pod=default/typo`) || strings.Contains(log, `replacement" pod=default/recreate`) {
			s.t.Error("want the default for a bad annotation, and never two pods of a Recreate Deployment")
		}
		events, err := s.Clientset.CoreV1().Events("default").List(s.t.Context(), metav1.ListOptions{FieldSelector: "reason=BadAnnotation"})
		if err != nil || len(events.Items) != 1 || !strings.HasPrefix(events.Items[0].InvolvedObject.Name, "typo-") {
			s.t.Errorf("want one Event on the pod with the bad annotation, got %v, %v", events, err)
		}
		s.wantNoDetachedPod()
		s.awaitReady("recreate", 1)
		s.awaitReady("policed", 1)
		return total(loads...)
	})
}
