package pods

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func TestPodThatCannotBePlannedStillStopsInTime(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.fail("GET replicasets", http.StatusInternalServerError)
		w.move(270 * time.Second)
		w.wantStopped("a")
	})
}

func TestStoppingAPodUndrainedIsALoss(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		time.Sleep(280 * time.Second)
		w.move(0)
		w.wantStopped("a")
		w.wantProblems("a StillInServices")
	})
}

func TestBarePodGoesOnceTheMachineGoesForGood(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		w.move(time.Second)
		w.wantStopped()
		w.deadlines.Permanent = true
		w.move(time.Second)
		w.wantStopped("a")
	})
}

func TestPodThatKeepsComingBackStays(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, name := range []string{"a", "b", "c"} {
			w.add(name, here, ownedBy("Job"))
			w.move(time.Second)
		}
		w.wantStopped("a", "b")
	})
}

func TestHostNetworkPodWaitsUntilItsPortsAreKnown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, ownedBy("Job"), func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
		w.balancers.reach.Searching = true
		w.move(time.Second)
		w.balancers.reach.Searching, w.removals.Searching = false, true // the search ended just after the pass began
		w.move(time.Second)
		w.removals = lbderegister.NodeRemovals{Targeted: []uint16{80}}
		w.move(time.Minute)
		w.wantStopped()
	})
}

func TestStayingHostNetworkPodDoesNotDrainTheNodesAddress(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, ownedBy("DaemonSet"), func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
		w.move(time.Second)
		w.wantDone()
		w.want(!w.mover.IsLeaving(netip.MustParseAddr("10.0.0.1")), "the node's address left alone")
	})
}

func TestStayingTargetLeavesItsBalancerAndLosesItsIdleFlows(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, ownedBy("DaemonSet"))
		w.balancers.reach = lbderegister.Reach{Direct: true, Settle: 20 * time.Second}
		w.move(18 * time.Second)
		w.want(w.answer.IsWaiting() && len(w.balancers.removed) == 1 && w.meter.idleCloses.Load() == 0, "a wait for the balancer")
		w.move(5 * time.Second)
		w.wantDone()
		w.wantStopped()
		w.want(w.meter.idleCloses.Load() == 1 && w.goneAddrs() == 0, "only its idle flows closed")
	})
}

func TestPodDeletedByForceIsNotGoneAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.remove("a")
		w.move(time.Second)
		w.want(w.goneAddrs() == 0, "its flows to count while kubelet stops it")
		w.move(5 * time.Second)
		w.want(w.goneAddrs() == 1, "its flows written off")
	})
}

func TestPodThatWasTerminatingAlreadyIsMarkedGone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		w.add("finished", here, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		w.move(time.Second)
		w.remove("a")
		w.move(5 * time.Second)
		w.want(w.goneAddrs() == 1, "its address written off, and not that of the finished pod")
	})
}

// A StatefulSet starts no successor while the old object exists, and only kubelet removes it.
func TestAPodIsWaitedForUntilKubeletHasDeletedIt(t *testing.T) {
	inWorld(t, func(w *world) {
		stopped := func(grace int64) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds, pod.Status.Phase = new(metav1.Now()), &grace, corev1.PodFailed
			}
		}
		w.add("a", here, stopped(30))
		w.move(5 * time.Second)
		w.want(w.answer.IsWaiting(), "a wait for the object to go")
		w.edit("a", stopped(0))
		w.move(time.Second)
		w.want(!w.answer.IsWaiting(), "no wait for a finalizer")
	})
}

func TestAnEvictedPodGetsItsGracePeriodWhateverTheServersClockSays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("a", here, ownedBy("Job"))
		w.move(time.Second)
		w.edit("a", func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Hour))) })
		w.move(35 * time.Second)
		w.want(w.answer.IsWaiting(), "a wait for its containers")
		w.move(10 * time.Second)
		w.want(!w.answer.IsWaiting() && w.noted("stuck terminating"), "that wait to end")
	})
}
