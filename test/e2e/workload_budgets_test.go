//go:build lab

package e2e

import (
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// The control is in the same cluster: a workload with no budget, of which more than one replica goes.
func TestWorkloadWithNoRoomLosesOneReplicaOnly(t *testing.T) {
	for name, policy := range map[string]bool{"policy on": true, "policy off": false} {
		t.Run(name, func(t *testing.T) {
			s := &stage{t: t}
			s.start(lab.Options{})
			n, three, small := s.Node(1), []int{1, 1, 1}, s.takingMemory(9)
			s.runWorkloads(
				workloadSpec{name: "counted", on: three, edit: small},
				workloadSpec{name: "percent", on: three, edit: small},
				workloadSpec{name: "unbudgeted", on: three, edit: small},
				workloadSpec{name: "filler", on: []int{2}, noService: true, edit: s.takingMemory(93)},
			)
			s.budget("counted", "counted", "maxUnavailable: 1")
			s.budget("percent", "percent", "minAvailable: 60%")
			if !policy {
				s.installer = func(settings string, env map[string]string) {
					s.installChart(chartDir, "{}", env, "admissionPolicy.enabled=false")
				}
			}
			s.installAgent("", nil)
			s.enterThrough(s.Node(2))
			clients, fates := s.loadServices(load.Options{Rate: 30}, "counted", "percent"), s.watchFates()
			counted, percent, unbudgeted := s.podsOn(n, "counted"), s.podsOn(n, "percent"), s.podsOn(n, "unbudgeted")

			s.askForDrain(n)
			s.eventually(2*time.Minute, "one replica under each budget to stop, and two of the control", func() error {
				stopped := func(pods []corev1.Pod) int {
					return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return fates.of(pod).stopping.IsZero() }))
				}
				a, b, c := stopped(counted), stopped(percent), stopped(unbudgeted)
				return unless(a >= 1 && b >= 1 && c >= 2, "counted: %d, percent: %d, unbudgeted: %d", a, b, c)
			})
			time.Sleep(statusLag)
			for name, pods := range map[string][]corev1.Pod{"counted": counted, "percent": percent} {
				if gone := fates.disrupted(pods...); gone != 1 {
					t.Errorf("%s: %d of 3 replicas went, and its budget allows 1", name, gone)
				}
			}
			s.wantEachSpared(clients)
		})
	}
}

// The control is kubectl drain of both nodes. The Eviction API keeps the budget there, but no StatefulSet's quorum.
func TestWorkloadsOfTwoNodesThatLeaveTogether(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{Nodes: 3})
		everywhere, slow := []int{1, 2, 3}, readyAfter(2*time.Second)
		s.runWorkloads(
			workloadSpec{name: "shared", on: everywhere, spec: recreateStrategy, edit: slow},
			workloadSpec{name: "quorum", kind: "StatefulSet", on: everywhere, edit: slow},
		)
		s.budget("shared", "shared", "maxUnavailable: 1")
		s.installAgent("turns: {atOnce: 2}", nil)
		s.enterThrough(s.Node(3))
		fates := s.watchFates()
		clients := s.loadServices(load.Options{Rate: 40}, "shared", "quorum")

		leaving := s.Nodes()[:2]
		var together sync.WaitGroup
		for _, n := range leaving {
			command := func() (string, error) { return n.TryRun("systemctl", "poweroff") }
			if s.control {
				command = func() (string, error) { return s.TryKubectl("drain", n.Name, "--ignore-daemonsets", "--timeout=2m") }
			}
			together.Go(func() {
				if _, err := command(); err != nil {
					s.t.Error(err)
				}
			})
		}
		together.Wait()
		if !s.control {
			for _, n := range leaving {
				n.WaitOff(3 * time.Minute)
				s.wantOutcomeOf(s.lastDrain(n), api.Drained)
			}
			first, second := s.lastDrain(leaving[0]), s.lastDrain(leaving[1])
			if stepOf(first, "turn").Ended.After(second.Ended) || stepOf(second, "turn").Ended.After(first.Ended) {
				s.t.Error("the nodes left one after the other, so the scenario proves nothing")
			}
			time.Sleep(aftermath)
		}
		if down := fates.mostDown("shared"); down != 1 {
			s.t.Errorf("shared: %d replicas were down at once, and its budget allows 1", down)
		}
		s.wantSpared("quorum", unless(fates.mostDown("quorum") == 1, "%d members were down at once", fates.mostDown("quorum")))
		s.wantEachSpared(clients)
	})
}

func TestWorkloadIsGivenBackWhenItsReplacementIsLost(t *testing.T) {
	t.Run("next never Ready", func(t *testing.T) {
		loseReplacements(t, "patch", "configmap", "start", "-p", `{"data": {"READY_AFTER": "1h"}}`)
	})
	t.Run("no node left", func(t *testing.T) { loseReplacements(t, "cordon", "n2") })
}

// loseReplacements deletes them after a kubectl command that keeps the next ones from serving.
// Until then a download keeps each old pod waiting, out of its Services.
func loseReplacements(t *testing.T, obstacle ...string) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n, other, names := s.Node(1), s.Node(2), []string{"budgeted", "unbudgeted"}
	s.Kubectl("create", "configmap", "start", "--from-literal=READY_AFTER=0s")
	configured := func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "start"}}}}
	}
	s.runWorkloads(workloadSpec{name: names[0], on: []int{1}, edit: configured}, workloadSpec{name: names[1], on: []int{1}, edit: configured})
	s.budget("budgeted", "budgeted", "minAvailable: 1")
	s.installAgent("", nil)
	s.enterThrough(other)
	var old []corev1.Pod
	var downloads []*load.Held
	for _, name := range names {
		old, downloads = append(old, s.podOn(n, name)), append(downloads, s.streamFrom(s.servingAddr(name)))
	}
	fates := s.watchFates()

	s.askForDrain(n)
	for _, pod := range old {
		fates.awaitTakenOut(pod)
	}
	s.Kubectl(obstacle...)
	s.Kubectl("delete", "pod", s.podOn(other, names[0]).Name, s.podOn(other, names[1]).Name)
	for i, name := range names {
		s.eventually(45*time.Second, old[i].Name+" to be Ready again", func() error {
			isBack := func(pod corev1.Pod) bool { return pod.UID == old[i].UID && kube.IsReady(&pod) }
			return unless(slices.ContainsFunc(s.podsOn(n, name), isBack), "it is not")
		})
		s.awaitAnswerFrom(n, name)
		if cause := downloads[i].State().Cause; cause != "" {
			t.Errorf("%s: its download was %s", name, cause)
		}
		downloads[i].Close()
	}
	time.Sleep(podSettleTime + aftermath)
	for _, pod := range old {
		if !fates.of(pod).stopping.IsZero() {
			t.Errorf("%s: the last healthy pod was stopped", pod.Name)
		}
	}
}

// podSettleTime is the longest that the agent waits for a pod with no traffic.
const podSettleTime = 10 * time.Second

func (s *stage) streamFrom(addr string) *load.Held {
	s.t.Helper()
	stream, err := load.Stream(addr)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(stream.Close)
	return stream
}
