package pods

import (
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

func recreate(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }

func TestPodLeavesByReadinessWithItsLabelsInPlace(t *testing.T) {
	inWorld(t, func(w *world) {
		recreate(w.deployWeb(2, "a"))
		w.add("other", there)
		w.move(5 * time.Second)
		pod := w.get("a")
		w.want(isMarkedNotReady(pod) && !kube.IsReady(pod) && len(pod.Labels) == 2, "only the mark")
		w.wantStopped()
		w.move(10 * time.Second)
		w.wantStopped("a")
		w.wantProblems()
		w.want(len(w.api.leases) == 0, "no Lease left")
	})
}

func TestLabelsChangeOnlyWhereReadinessCannotDoTheJob(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"no policy":      func(w *world) { w.fail("GET validatingadmissionpolicies", http.StatusNotFound) },
		"endpoint group": func(w *world) { w.services[0].Annotations = map[string]string{kubeproxy.NEGAnnotation: "{}"} },
		"publishes all":  func(w *world) { w.services[0].PublishesNotReady = true },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.deployWeb(1, "a")
				w.add("new", there)
				arrange(w)
				w.move(time.Second)
				w.want(w.get("a").Labels["app"] == "" && !kube.IsReady(w.get("a")), "the pod uncounted, and then relabelled")
				w.remove("new")
				w.move(time.Second)
				w.want(w.inService("a") && kube.IsReady(w.get("a")) && isDetached(w.get("a")), "the pod back in its Service")
			})
		})
	}
}

func TestLastEndpointOfAnyServiceIsNotMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		recreate(w.deployWeb(2))
		w.add("leader", here, func(pod *corev1.Pod) { pod.Labels["role"] = "leader" })
		w.add("follower", there)
		w.services = append(w.services, &kubeproxy.Service{Namespace: "default", Name: "leader", Selector: map[string]string{"role": "leader"}})
		w.wantRisk(w.foresee("1 evict leader")[0], "to serve leader while")
		w.restart()
		w.move(2 * time.Second)
		w.wantStopped("leader")
		w.want(w.inService("leader"), "no early gap")
		w.wantProblems("leader NoEndpointElsewhere", "leader StillInServices")
	})
}

func TestTwoPodsHereLeaveToEachOtherAndThenToTheFirstOnesSuccessor(t *testing.T) {
	inWorld(t, func(w *world) {
		recreate(w.deployWeb(2, "a", "b"))
		w.move(20 * time.Second)
		w.wantStopped("b")
		w.add("new", there, notReady, func(pod *corev1.Pod) { pod.CreationTimestamp.Time = time.Now() })
		w.remove("b")
		w.move(20 * time.Second)
		w.want(w.inService("a"), "the last one serving")
		w.edit("new", becomesReady)
		w.move(20 * time.Second)
		w.wantStopped("b", "a")
		w.wantProblems()
	})
}

func TestPodIsTakenBackWhenItsReplacementIsLostLate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced = false
		w.deployWeb(1, "a")
		w.add("new", there)
		w.balancers.reach = lbderegister.Reach{Direct: true}
		w.move(8 * time.Second)
		w.want(!w.inService("a") && len(w.balancers.removed) == 1, "the pod out")
		w.remove("new")
		w.add("next", "", unschedulable)
		w.move(2 * time.Minute)
		w.want(w.inService("a") && kube.IsReady(w.get("a")) && len(w.balancers.removed) == 0, "the pod back")
		w.wantStopped()
	})
}

func TestEndpointThatIsLostAfterTheEvictionIsAProblem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", there)
		w.move(15 * time.Second)
		w.wantProblems()
		w.remove("new")
		w.mover.Confirm(w.t.Context())
		w.wantProblems("a NoEndpointElsewhere")
	})
}

func TestStayingPodLeavesItsServicesLastAndOnlyIfTheMachineGoes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(0)
		w.add("daemon", here, ownedBy("DaemonSet"))
		w.add("peer", there, ownedBy("DaemonSet"))
		w.add("job", here, ownedBy("Task"), unlabelled)
		w.deadlines.Forced = false
		w.move(5 * time.Second)
		w.deadlines.Forced = true
		w.move(5 * time.Second)
		w.want(w.inService("daemon"), "the pod serving while another stops")
		w.wantProblems("daemon StillInServices")
		w.remove("job")
		w.move(5 * time.Second)
		w.wantDone()
		w.giveBack()
		w.wantProblems()
		mark := w.get("daemon").Annotations[NotReadyMark]
		time.Sleep(time.Minute)
		w.want(mark != "" && w.get("daemon").Annotations[NotReadyMark] > mark, "the mark kept, and renewed after the drain")
		w.restart()
		w.undo(time.Second)
		w.want(w.inService("daemon") && !kube.IsReady(w.get("daemon")), "the mark gone, and readiness left to kubelet")
	})
}

func TestPodThatSomebodyElseStopsInItsServiceIsAProblem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.kubeletStops = true
		w.edit("a", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		w.move(time.Second)
		w.wantProblems("a StillInServices")
	})
}

func TestNoPodGoesWhileAnotherNodeHoldsItsLease(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, there)
		w.restart()
		options := w.mover.Options
		options.Node = there
		other := NewMover(w.t.Context(), options)
		_, unlock, _ := other.lock(w.t.Context(), []string{"StatefulSet default/db"})
		w.want(unlock != nil, "the Lease")
		w.move(15 * time.Second)
		w.wantStopped()
		w.move(10 * time.Second)
		w.wantStopped("db-0") // its holder has died
	})
}

func TestPooledConnectionsAreClosedOnlyByRequestAndInAForcedDrain(t *testing.T) {
	for _, c := range []struct {
		annotation string
		forced     bool
		want       int32
	}{{"", true, 0}, {"true", false, 0}, {"true", true, 1}} {
		inWorld(t, func(w *world) {
			w.deployWeb(1, "a")
			if w.add("new", there); c.annotation != "" {
				w.edit("a", annotated(ClosePooledAnnotation, c.annotation))
			}
			w.deadlines.Forced = c.forced
			w.meter.inUse.Store(1)
			w.move(30 * time.Second)
			w.want(w.closing() == c.want, "another number of closers")
			w.move(15 * time.Second)
			w.wantProblems("a ConnectionsCut")
		})
	}
}

func TestClientsAreAskedToLeaveOnlyAPodThatAllowsItAndHasLeftItsServices(t *testing.T) {
	for _, c := range []struct {
		key, value string
		headless   bool
		want       int32
	}{
		{traffic.EditAnnotation, " True", false, 1},
		{traffic.EditAnnotation, "false", false, 0},
		{traffic.EditAnnotation, "off", false, 0},
		{traffic.EditAnnotation, "true", true, 0},
		{LeaveServicesAnnotation, "false", false, 0},
	} {
		inWorld(t, func(w *world) {
			w.deployWeb(1, "a")
			w.add("new", there)
			w.edit("a", annotated(c.key, c.value))
			w.services[0].Headless = c.headless // its clients would come straight back
			w.meter.inUse.Store(1)
			w.move(5 * time.Second)
			w.want(w.askings.Load() == 0, "clients were asked while kube-proxy may still send to the pod")
			if w.move(25 * time.Second); w.askings.Load() != c.want {
				t.Errorf("%s=%q: asked %d times, want %d", c.key, c.value, w.askings.Load(), c.want)
			}
		})
	}
}

func TestOwnLeaseFromBeforeARestartHoldsNothingUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, there)
		w.restart()
		_, _, _ = w.mover.lock(w.t.Context(), []string{"StatefulSet default/db"})
		w.restart()
		w.move(2 * time.Second)
		w.wantStopped("db-0")
	})
}

func TestPodThatBecomesTheLeaderInMidDrainIsJudgedAsOne(t *testing.T) {
	inWorld(t, func(w *world) {
		recreate(w.deployWeb(2, "a"))
		w.add("other", there)
		w.services = append(w.services, &kubeproxy.Service{Namespace: "default", Name: "leader", Selector: map[string]string{"role": "leader"}})
		w.move(time.Second)
		w.edit("a", func(pod *corev1.Pod) { pod.Labels["role"] = "leader" })
		w.move(15 * time.Second)
		w.wantStopped("a")
		w.wantProblems("a NoEndpointElsewhere", "a StillInServices")
	})
}

func TestEndlessStreamLeavesTimeForTheMembersBehindIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, here, there)
		w.services = kubeproxy.Services{{Namespace: "default", Name: "db", Selector: map[string]string{"app": "db"}}}
		w.meter.inUse.Store(1)
		w.meter.ongoing.Store(1)
		w.move(100 * time.Second)
		w.wantStopped()
		w.move(40 * time.Second)
		w.wantStopped("db-1")
		w.remove("db-1")
		w.add("db-1", there, member)
		w.move(120 * time.Second)
		w.wantStopped("db-1")
		w.move(10 * time.Second)
		w.wantProblems("db-0 ConnectionsCut", "db-1 ConnectionsCut")
	})
}

func TestPodThatIsDialledWithoutAServiceIsNotClean(t *testing.T) {
	for _, owner := range []string{"Task", "DaemonSet"} {
		inWorld(t, func(w *world) {
			w.add("a", here, ownedBy(owner))
			w.otherMeter = &sender{stillMeter: w.meter, gap: time.Second, last: time.Now()}
			w.move(time.Second)
			w.wantProblems("a StillArriving")
		})
	}
}

func TestServiceForMetricsNeedsNoOtherEndpoint(t *testing.T) {
	inWorld(t, func(w *world) {
		recreate(w.deployWeb(1, "a"))
		w.services[0].ForMetrics = true
		w.move(15 * time.Second)
		w.wantStopped("a")
		w.wantProblems()
	})
}

func TestStayingTargetDoesNotWaitForItsBalancerTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(0)
		w.add("daemon", here, ownedBy("DaemonSet"))
		w.add("peer", there, ownedBy("DaemonSet"))
		w.add("job", here, ownedBy("Task"), unlabelled)
		w.balancers.reach = lbderegister.Reach{Direct: true, Settle: 20 * time.Second}
		w.move(25 * time.Second)
		w.remove("job")
		w.move(5 * time.Second)
		w.wantDone()
		w.wantProblems()
	})
}
