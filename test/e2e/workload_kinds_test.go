//go:build lab

package e2e

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// labelRules each depend on a label of a pod: a NetworkPolicy, and an admission rule that wants one.
const labelRules = `---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: fenced}, spec: {podSelector: {matchLabels: {app: fenced}}, ingress: [{}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keep-label}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]}
  validations: [{expression: "!object.metadata.name.startsWith('policed-') || has(object.metadata.labels.app)"}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: keep-label}, spec: {policyName: keep-label, validationActions: [Deny]}}
`

// customOwner creates a custom resource, and returns the metadata that makes it an object's controller.
func (s *stage) customOwner() string {
	s.t.Helper()
	s.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rollouts.lab.example}, spec: {
		group: lab.example, scope: Namespaced, names: {kind: Rollout, plural: rollouts},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	s.eventually(time.Minute, "the custom resource to be served", func() error {
		_, err := s.TryKubectl("get", "rollouts.lab.example")
		return err
	})
	s.Apply(`{apiVersion: lab.example/v1, kind: Rollout, metadata: {name: custom}}`)
	return fmt.Sprintf("ownerReferences: [{apiVersion: lab.example/v1, kind: Rollout, name: custom, controller: true, uid: %s}],",
		s.Kubectl("get", "rollouts.lab.example", "custom", "-o", "jsonpath={.metadata.uid}"))
}

const staticPodDir = "/etc/kubernetes/static"

// runOwnerless puts a static and a bare pod on each node, behind the Services static and bare.
func (s *stage) runOwnerless() {
	s.t.Helper()
	pod := func(app, name, node string) string {
		template := backendTemplate(app)
		template.Name, template.Spec.NodeName = name, node
		return asJSON(corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec})
	}
	manifests := serviceManifest("default", "static", "app: static", "") + serviceManifest("default", "bare", "app: bare", "")
	for _, n := range s.Nodes() {
		n.WriteFile(staticPodDir+"/static.json", pod("static", "static", ""))
		manifests += "---\n" + pod("bare", "bare-"+n.Name, n.Name) + "\n"
	}
	s.Apply(manifests)
}

// nodeLocalIP is in the part of the range that the API server hands out last.
const nodeLocalIP = "10.96.0.10"

// callerScript calls the node's own pod of a Service until 2 s after SIGTERM, and tells the test of each call.
const callerScript = `ask() { timeout 3 wget -qO /dev/null "http://$1"; }
call() { if ask ` + nodeLocalIP + `; then ask "$TEST/$NODE_NAME/ok"; else ask "$TEST/$NODE_NAME/failed"; return 1; fi; sleep 0.25; }
trap 'for i in 1 2 3 4 5 6 7 8; do call || break; done; ask "$TEST/$NODE_NAME/ended"; exit' TERM
until ask ` + nodeLocalIP + `; do sleep 0.25; done
while :; do call || sleep 0.25; done`

// localCaller returns a workload that depends on its node's DaemonSet pod, and the harm that it came to on n1.
func (s *stage) localCaller() (caller workloadSpec, harm func() error) {
	var ok, failed, ended atomic.Int32
	mux, listener := http.NewServeMux(), s.listenForPods()
	mux.HandleFunc("/n1/ok", func(http.ResponseWriter, *http.Request) { ok.Add(1) })
	mux.HandleFunc("/n1/ended", func(http.ResponseWriter, *http.Request) { ended.Add(1) })
	mux.HandleFunc("/n1/failed", func(http.ResponseWriter, *http.Request) {
		failed.Add(1)
		load.Report(load.Loss{Addr: nodeLocalIP, Start: time.Now(), End: time.Now(), Cause: load.Other})
	})
	go func() { _ = http.Serve(listener, mux) }() // it ends with the listener
	caller = workloadSpec{name: "caller", on: []int{1}, edit: func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers = append(template.Spec.Containers, shellContainer("caller", "TEST="+listener.Addr().String()+"\n"+callerScript))
	}}
	return caller, func() error {
		return unless(ok.Load() > 0 && failed.Load() == 0 && ended.Load() == 1,
			"%d calls to its node's pod succeeded and %d failed; it ran to its end: %t", ok.Load(), failed.Load(), ended.Load() == 1)
	}
}

func withPreStopSleep(template *corev1.PodTemplateSpec) {
	template.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 1}}}
}

func TestWorkloadsOfEveryKindLoseNoRequest(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{KubeletExtra: "staticPodPath: " + staticPodDir + "\nfileCheckFrequency: 1s"})
		n, one, both := s.Node(1), []int{1}, []int{1, 2}
		s.Apply(labelRules)
		s.runOwnerless()
		caller, callersHarm := s.localCaller()
		s.runWorkloads(
			workloadSpec{name: "nodelocal", kind: "DaemonSet", on: both, service: "internalTrafficPolicy: Local, clusterIP: " + nodeLocalIP + ","},
			caller,
			workloadSpec{name: "fenced", on: one},
			workloadSpec{name: "policed", on: one},
			workloadSpec{name: "custom", kind: "ReplicaSet", on: one, metadata: s.customOwner(), edit: func(template *corev1.PodTemplateSpec) {
				template.Labels["rollouts-pod-template-hash"] = "5d9c"
				slowStart(template, 2*time.Second)
			}},
			workloadSpec{name: "daemon", kind: "DaemonSet", on: both},
			workloadSpec{name: "members", kind: "StatefulSet", on: both},
			workloadSpec{name: "hooked", on: one, edit: withPreStopSleep},
			workloadSpec{name: "meshed", on: one, edit: func(template *corev1.PodTemplateSpec) {
				template.Spec.Containers = append(template.Spec.Containers, shellContainer("istio-proxy", ""))
			}},
			workloadSpec{name: "recreated", on: both, spec: recreateStrategy},
		)
		s.installAgent("", nil)
		s.enterThrough(s.Node(2))
		staying := []string{"daemon", "static", "bare"}
		for _, name := range staying {
			s.awaitAnswerFrom(n, name)
		}

		clients := s.loadServices(load.Options{Rate: 20}, append(staying, "fenced", "policed", "custom", "members", "hooked", "meshed", "recreated")...)
		s.powerOff(n, 3*time.Minute)
		s.wantSpared("caller", callersHarm())
		if !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
			n.Boot()
			for _, name := range staying {
				s.awaitAnswerFrom(n, name)
			}
			s.awaitNoMarks(n)
		}
		s.wantEachSpared(clients)
	})
}
