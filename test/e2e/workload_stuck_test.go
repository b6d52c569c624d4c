//go:build lab

package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/lab"
)

// activeAndStandby is a pair whose members serve only while they hold a lock, which the test grants to one at a time.
func (s *stage) activeAndStandby() workloadSpec {
	lock := s.listenForPods()
	go func() {
		for {
			holder, err := lock.Accept()
			if err != nil {
				return
			}
			_, _ = fmt.Fprintln(holder, "yours") // a holder that has gone ends the copy
			_, _ = io.Copy(io.Discard, holder)
			_ = holder.Close()
		}
	}()
	return workloadSpec{name: "pair", kind: "StatefulSet", on: []int{1, 2}, unready: 1, edit: func(template *corev1.PodTemplateSpec) {
		member := shellContainer("member", fmt.Sprintf(`trap exit TERM; nc %s %d -e sh -c 'read grant && exec httpd -f -p %d' & wait`,
			lab.HostIP, lock.Addr().(*net.TCPAddr).Port, backendPort))
		member.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(backendPort)}}}
		template.Spec.Containers = []corev1.Container{member}
	}}
}

// withLocalVolume returns a Deployment whose claim is bound to a volume of n1.
func (s *stage) withLocalVolume() workloadSpec {
	s.volume("ssd", "local", "tied", "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}")
	s.Apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: tied},
		spec: {storageClassName: local, volumeName: ssd, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`)
	return workloadSpec{name: "tied", on: []int{1}, edit: mounting("/data", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "tied"}})}
}

func mounting(path string, source corev1.VolumeSource) func(*corev1.PodTemplateSpec) {
	return func(template *corev1.PodTemplateSpec) {
		template.Spec.Volumes = []corev1.Volume{{Name: "files", VolumeSource: source}}
		template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "files", MountPath: path}}
	}
}

// joining is a StatefulSet whose member 1 is still starting, until a file appears in its init container.
func joining(name string, awaitMembers bool) workloadSpec {
	return workloadSpec{name: name, kind: "StatefulSet", on: []int{1, 2, 2}, unready: 1, edit: func(template *corev1.PodTemplateSpec) {
		template.Spec.InitContainers = []corev1.Container{shellContainer("join", `trap exit TERM; case $POD_NAME in *-1) until [ -e /joined ]; do sleep 1; done; esac`)}
		if !awaitMembers {
			template.Annotations["nodeagent/await-members"] = "false"
		}
	}}
}

// None of these can have a Ready replacement before it goes. The drain has its default five minutes, and gets two.
// The StatefulSet patient is the control of the one with the annotation.
func TestWorkloadsThatCannotBeReplacedLeaveTheDeadlineAlone(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n := s.Node(1)
	s.Apply(`---
{apiVersion: v1, kind: Namespace, metadata: {name: tight}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: one-pod, namespace: tight}, spec: {hard: {pods: "1"}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: rationed, namespace: tight}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: rationed}}}}`)
	s.runWorkloads(workloadSpec{name: "rationed", namespace: "tight", on: []int{1}},
		s.activeAndStandby(), s.withLocalVolume(), joining("impatient", false), joining("patient", true))
	s.budget("tied", "tied", "minAvailable: 1")
	s.installAgent("", nil)
	rationed, active, tied := s.podOn(n, "rationed"), s.podOn(n, "pair"), s.podOn(n, "tied")
	impatient, patient, fates := s.podOn(n, "impatient"), s.podOn(n, "patient"), s.watchFates()

	plan := s.planOf(n)
	for pod, text := range map[string]string{active.Name: "pair-1", tied.Name: "volume"} {
		if !slices.ContainsFunc(plan.Pods, func(p api.PlannedPod) bool { return p.Name == pod && strings.Contains(asJSON(p), text) }) {
			t.Errorf("%s: its plan does not name %q", pod, text)
		}
	}

	s.askForDrain(n)
	limit := time.Now().Add(2 * time.Minute)
	fates.awaitStopping(time.Minute, impatient)
	time.Sleep(aftermath)
	fates.wantUntouched(patient)
	s.Kubectl("exec", "patient-1", "-c", "join", "--", "touch", "/joined")
	fates.awaitStopping(time.Until(limit), rationed, active, patient)
	drain := s.awaitFirstReport(n, time.Until(limit))

	t.Logf("%s; the ledger has %+v", drain.Summary(), drain.Ledger)
	if drain.Outcome == api.Drained {
		t.Error("the outcome is drained, with a pod left on the node and two Services that had no endpoint")
	}
	s.wantProblem(drain, rationed, ledger.NoEndpoint)
	fates.wantUntouched(tied)
	s.awaitReadyOn(s.Node(2), "rationed", time.Minute)
	s.awaitReadyOn(s.Node(2), "pair", time.Minute)
}
