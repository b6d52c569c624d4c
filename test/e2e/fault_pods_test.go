//go:build lab

package e2e

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
)

// deployImmovable puts two pods on n1: one under a budget that never yields, and one whose replacement never gets Ready.
func deployImmovable(s *faultStage) {
	s.deploy(app{name: "stubborn", on: []int{1}, edit: func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }})
	s.budget("never", "stubborn", "minAvailable: 1")

	s.Kubectl("create", "configmap", "start", "--from-literal=READY_AFTER=0s")
	s.deploy(app{name: "broken", on: []int{1}, edit: func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
			ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "start"}},
		}}
	}})
	s.Kubectl("patch", "configmap", "start", "-p", `{"data": {"READY_AFTER": "1h"}}`)
}

func TestFaultPodsThatCannotMove(t *testing.T) {
	s := startFaultStage(t, faultOptions{timeout: 30 * time.Second, settings: onTaint, beforeAgent: deployImmovable})
	n := s.Node(1)
	const immovable = "app in (stubborn, broken)"
	stillHere := func() (count int) {
		for _, pod := range s.pods(immovable) {
			if pod.Spec.NodeName == n.Name {
				count++
			}
		}
		return count
	}

	withdraw := s.requestDrain(n)
	s.awaitReport(n)
	drain := s.wantPromises(n, promises{outcome: api.Failed, comeBack: withdraw})
	s.wantSaid(drain, "(the budget never)", "(its replacement to be Ready)")
	s.awaitReady("broken", 1)
	if count := stillHere(); count != 2 {
		t.Errorf("a requested drain left %d of the 2 pods", count)
	}

	s.shutDown(n)
	// Only kubelet removes a pod's object, once its containers have stopped.
	if count := stillHere(); count != 0 {
		t.Errorf("%d pods had not stopped when the machine went off", count)
	}
	drain = s.wantPromises(n, promises{outcome: api.Incomplete})
	s.wantSaid(drain, "in spite of the budget never", "while waiting for its replacement to be Ready", "pods: done")
}
