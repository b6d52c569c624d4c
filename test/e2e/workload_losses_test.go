//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// workUntilFinished is a pod on n1 that works until finishWork is called.
func workUntilFinished() corev1.PodSpec {
	return corev1.PodSpec{
		NodeName: "n1", RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{shellContainer("work", "trap 'exit 1' TERM; until [ -e /finish ]; do sleep 0.5; done")},
	}
}

func (s *stage) finishWork(pod string) {
	// The container may end, and the node go off, before the command has answered.
	_, _ = s.TryKubectl("exec", pod, "--request-timeout=10s", "--", "touch", "/finish")
}

// runJob starts a Job on n1 that has no retry, asks not to be disrupted, and works until finishJob is called.
func (s *stage) runJob(name string) corev1.Pod {
	s.t.Helper()
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}, Annotations: map[string]string{doNotDisrupt: "true"}},
		Spec:       workUntilFinished(),
	}
	s.Apply(fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {backoffLimit: 0, template: %s}}", name, asJSON(template)))
	s.awaitReadyOn(s.Node(1), name, time.Minute)
	return s.podOn(s.Node(1), name)
}

const doNotDisrupt = "karpenter.sh/do-not-disrupt"

// finishJob lets the work end, and returns what kept the Job from succeeding.
func (s *stage) finishJob(pod corev1.Pod) error {
	s.t.Helper()
	s.finishWork(pod.Name)
	var conditions string
	s.eventually(time.Minute, "the Job to end", func() error {
		conditions = s.Kubectl("get", "job", pod.Labels["app"], "-o", "jsonpath={.status.conditions[*].type}")
		return unless(conditions != "", "it has no condition")
	})
	return unless(!strings.Contains(conditions, "Fail"), "the Job was killed: %s", conditions)
}

// The control is kubectl drain before the power-off.
func TestWorkloadsKeepTheirWorkAndTheirData(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		n := s.Node(1)
		keeping := func(name, path string, source corev1.VolumeSource) workloadSpec {
			return workloadSpec{name: name, on: []int{1}, noService: true, edit: func(template *corev1.PodTemplateSpec) {
				template.Spec.Containers = []corev1.Container{shellContainer("shell", "")}
				mounting(path, source)(template)
			}}
		}
		emptyDir := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		hostPath := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv/files", Type: new(corev1.HostPathDirectoryOrCreate)}}
		s.runWorkloads(keeping("emptydir", "/data", emptyDir), keeping("hostpath", "/data", hostPath), keeping("scratch", "/tmp", emptyDir))
		job, keepers := s.runJob("backup"), []string{"emptydir", "hostpath"}
		for _, name := range keepers {
			s.Kubectl("exec", "deployment/"+name, "--", "sh", "-c", "echo precious >/data/file")
		}
		s.installAgent("", nil)

		if s.control {
			s.Kubectl("drain", n.Name, "--ignore-daemonsets", "--delete-emptydir-data")
		} else {
			n.Poweroff()
		}
		s.awaitReadyOn(s.Node(2), "scratch", time.Minute)
		if !s.control {
			// All else is done, so only the Job holds the node.
			time.Sleep(podSettleTime)
		}
		s.wantSpared("backup", s.finishJob(job))
		if !s.control {
			n.WaitOff(time.Minute)
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
			n.Boot()
		}
		for _, name := range keepers {
			var files string
			s.eventually(time.Minute, "the pod of "+name+" to run", func() (err error) {
				files, err = s.TryKubectl("exec", "deployment/"+name, "--", "grep", "-rs", "", "/data", "/etc/hostname")
				return err
			})
			s.wantSpared(name, unless(strings.Contains(files, "precious"), "its data is gone"))
		}
	})
}

// CI runners start such pods. The control is a plain reboot.
func TestWorkloadWithNoControllerFinishesBeforeAReboot(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		n := s.Node(1)
		s.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: build, labels: {app: build}}, spec: %s}", asJSON(workUntilFinished())))
		s.awaitReadyOn(n, "build", time.Minute)
		s.installAgent("", nil)

		if n.Poweroff(); !s.control {
			s.awaitLog(n, patience, "it has no controller and is never restarted")
			time.Sleep(podSettleTime)
			s.finishWork("build")
		}
		if n.WaitOff(time.Minute); !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
		}
		n.Boot()
		var phase string
		s.eventually(time.Minute, "the pod to end", func() error {
			phase = s.Kubectl("get", "pod", "build", "-o", "jsonpath={.status.phase}")
			return unless(phase != "Running", "it still runs")
		})
		s.wantSpared("build", unless(phase == "Succeeded", "it has %s", phase))
	})
}

// Here the agent cannot prevent the loss, and must own up to each one. The workload plain is the control: its entry is clean.
func TestWorkloadsThatComeToHarmAreInTheLedger(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n, other := s.Node(1), s.Node(2)
	s.runWorkloads(
		workloadSpec{name: "plain", on: []int{1}},
		workloadSpec{name: "elected", kind: "StatefulSet", on: []int{1, 2}},
		workloadSpec{name: "pooled", on: []int{1}, edit: func(template *corev1.PodTemplateSpec) {
			withPreStopSleep(template)
			uneditable(template)
		}},
		workloadSpec{name: "tolerant", on: []int{1}, edit: func(template *corev1.PodTemplateSpec) {
			template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			// No cordon places such a pod. A preference draws it to the leaving node, and its replacement too.
			onN1 := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{n.Name}}
			template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
					{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{onN1}}},
				},
			}}
		}},
	)
	job := s.runJob("endless")
	plain, leader, pooled, tolerant := s.podOn(n, "plain"), s.podOn(n, "elected"), s.podOn(n, "pooled"), s.podOn(n, "tolerant")
	s.Kubectl("label", "pod", leader.Name, "role=leader")
	s.Apply(serviceManifest("default", "leader", "app: elected, role: leader", ""))
	s.Kubectl("annotate", "node", n.Name, "nodeagent/timeout=50s")
	s.installAgent("", nil)
	s.enterThrough(other)
	busy, fates := s.keepBusy("pooled"), s.watchFates()
	clients := s.loadServices(load.Options{Rate: 20, SlowEvery: -1}, "plain", "leader", "tolerant")

	if risks := s.planOf(n).AllRisks(); !slices.ContainsFunc(risks, func(risk string) bool { return strings.Contains(risk, tolerant.Name) }) {
		t.Errorf("tolerant: the plan has no risk for it, only %q", risks)
	}
	s.powerOff(n, 2*time.Minute)
	drain := s.lastDrain(n)
	s.wantOutcomeOf(drain, api.Incomplete)

	s.wantEachSpared(serviceClients{"plain": clients["plain"]})
	if !slices.ContainsFunc(drain.Ledger, func(e ledger.Entry) bool { return e.Name == "default/"+plain.Name && e.Clean() }) {
		t.Errorf("plain: want a clean entry, got %+v", drain.Ledger)
	}

	s.wantProblem(drain, job, ledger.WorkKilled)
	if stopped := fates.of(job).stopping; !stopped.IsZero() && stopped.Before(drain.Started.Add(drain.Deadline.Sub(drain.Started)/2)) {
		t.Errorf("endless: it was stopped with %s left", drain.Deadline.Sub(stopped))
	}

	s.wantProblem(drain, leader, ledger.NoEndpoint)
	for _, r := range clients["leader"].Stop().Requests {
		if stopped := cmp.Or(fates.of(leader).stopping, drain.Ended); !r.OK() && r.End.Before(stopped.Add(-watchLag)) {
			t.Errorf("leader: a request failed %s before the pod was stopped: %v", stopped.Sub(r.End), r.Err)
			break
		}
	}

	if result := clients["tolerant"].Stop(); result.Failed > 0 || len(s.podsOn(other, "tolerant")) == 0 {
		t.Logf("tolerant: %s", result)
		s.wantProblem(drain, tolerant, ledger.NoEndpoint, ledger.NotMoved)
	}

	s.wantProblem(drain, pooled, ledger.ConnectionsCut)
	if early := endedBefore(busy, cmp.Or(fates.of(pooled).stopping, drain.Ended).Add(-watchLag)); early > 0 {
		t.Errorf("pooled: %d of %d connections were ended while the pod ran, and it had not asked for that", early, len(busy))
	}
}

// watchLag is how much sooner than the test's watch a client may see a pod stop.
const watchLag = 2 * time.Second
