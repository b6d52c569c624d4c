package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func TestReplacesThenIsolatesThenEvicts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Minute)
		w.want(isDetached(w.get("a")) && w.inService("a"), "the pod detached and serving")
		w.add("new", there)
		w.move(8 * time.Second)
		w.want(!w.inService("a"), "the pod out of its Service")
		w.wantStopped()
		w.move(5 * time.Second)
		w.wantStopped("a")
		w.want(w.goneAddrs() == 0, "its flows to count while it stops")
		w.remove("a")
		w.move(time.Second)
		w.want(w.answer.Text == "1 pod moved" && w.goneAddrs() == 1, "one move")
		w.wantProblems()
	})
}

func TestEachPodNeedsItsOwnReplacementAlsoAfterARestart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2, "a")
		w.add("b", here)
		w.move(time.Second)
		w.add("new", there)
		w.move(time.Second)
		w.want(w.inService("a") && !w.inService("b"), "one pod out for one replacement")
		w.restart()
		w.move(time.Minute)
		w.wantStopped("b")
		w.want(w.inService("a"), "the other still serving")
	})
}

func TestRestartKnowsWhichPodWasReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2, "a", "b")
		w.add("new", there)
		w.edit("a", detachedWith(`{"app":"web","pod-template-hash":"1"}`))
		w.edit("b", detachedWith(`{"pod-template-hash":"1"}`))
		w.move(time.Minute)
		w.wantStopped("a")
		w.want(w.inService("b"), "the pod without a replacement still serving")
	})
}

func TestRestartWaitsForTheTrafficOfAHeldPod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.deadlines.ExternalEvictor = true
		w.move(time.Second)
		w.add("new", there)
		w.move(time.Second)
		w.want(w.get("a").Labels[heldLabel] != "", "the pod held")
		w.edit("a", annotated(LeaveServicesAnnotation, "false"))
		w.restart()
		w.move(8 * time.Second)
		w.wantStopped()
		w.move(5 * time.Second)
		w.wantStopped("a")
	})
}

func TestScaleDownNeedsFewerReplacements(t *testing.T) {
	inWorld(t, func(w *world) {
		deployment := w.deployWeb(2, "a", "b")
		w.move(time.Second)
		w.api.locked(func() { deployment.Spec.Replicas = new(int32(1)) })
		w.move(time.Minute)
		w.wantStopped("b")
	})
}

func TestRolloutSurgeIsNotCapacityToKeep(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2, "a")
		w.add("old", there)
		w.add("surged", there, func(pod *corev1.Pod) { pod.Labels["pod-template-hash"] = "2" })
		w.move(15 * time.Second)
		w.wantStopped("a")
	})
}

func TestLimitOnReplacementsSurvivesARestartAndYieldsToTheDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.limit = 1
		w.deployWeb(2, "a", "b")
		w.edit("a", detachedWith(`{"pod-template-hash":"1"}`))
		w.move(time.Minute)
		w.want(!isDetached(w.get("b")), "one replacement at a time")
		w.move(70 * time.Second)
		w.want(isDetached(w.get("b")), "the next started while it still has time")
	})
}

func TestWaitsForANodeThatAnAutoscalerIsAdding(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", "", unschedulable)
		w.api.events = []corev1.Event{{Reason: "TriggeredScaleUp"}}
		w.move(time.Minute)
		w.wantStopped()
		w.want(w.inService("a"), "the pod still serving")
	})
}

func TestFallsBackWhenThereIsNoRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", "", unschedulable)
		w.move(30 * time.Second)
		w.wantStopped("a")
		w.want(w.noted("cannot be scheduled: no room"), "the reason")
	})
}

func TestPodKeepsServingWhenItsReplacementFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.services[0].Local, w.services[0].Entrances = true, []kubeproxy.Entrance{{Name: "local", Port: 30080}}
		w.move(time.Second)
		w.add("new", there)
		w.move(time.Second)
		w.edit("new", notReady)
		w.services[0].Entrances = nil
		w.move(time.Minute)
		w.want(w.inService("a"), "the only Ready pod in its Service")
	})
}

func TestShortDeadlineKeepsTheLastPodServingUntilItMustStop(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.deadlines.Deadline = time.Now().Add(30 * time.Second)
		w.move(16 * time.Second)
		w.want(w.inService("a"), "the only pod in its Service")
		w.wantStopped()
		w.move(2 * time.Second)
		w.wantStopped("a")
		w.wantProblems("a StillInServices")
	})
}

func TestShortDeadlineGivesTheGracePeriodToAPodsBalancer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", there)
		w.balancers.reach = lbderegister.Reach{Direct: true, Settle: time.Minute}
		w.deadlines.Deadline = time.Now().Add(30 * time.Second)
		w.move(24 * time.Second)
		w.wantStopped()
		w.move(2 * time.Second)
		w.wantStopped("a")
	})
}

func TestLongGracePeriodLeavesTimeToLeaveTheServices(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2)
		w.add("a", here, func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(600)) })
		w.add("other", there)
		w.deadlines.Deadline = time.Now().Add(20 * time.Minute)
		w.move(14 * time.Minute)
		w.wantStopped("a")
		w.want(!w.inService("a"), "the pod drained before SIGTERM")
		w.wantProblems()
	})
}

func TestLatePodOfAnUnwatchedDeploymentIsReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2, "a")
		services := w.services
		w.services = nil
		w.move(time.Second)
		w.services = services
		w.add("b", here)
		w.move(time.Second)
		w.want(isDetached(w.get("b")), "the late pod detached")
	})
}

func TestDoesNotFightAControllerThatAdoptsThePod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.edit("a", ownedBy("ReplicaSet"))
		w.move(time.Second)
		w.want(!isDetached(w.get("a")), "the pod left to its new owner")
		w.wantStopped("a")
	})
}
