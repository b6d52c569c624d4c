package pods

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestUndoGivesBackAPodWithNoReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.undo(time.Second)
		w.wantDone()
		w.wantUnmarked("a")
	})
}

func TestUndoFinishesAMoveAndCountsThePodsThatStay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.limit = 1
		w.deployWeb(2, "a", "b")
		w.move(time.Second)
		moving, staying := "a", "b"
		if !isDetached(w.get(moving)) { // either may get the one slot
			moving, staying = staying, moving
		}
		w.add("new", there)
		w.undo(20 * time.Second)
		w.wantStopped(moving)
		w.wantUnmarked(staying)
	})
}

func TestUndoGivesBackAnIsolatedPodWhoseReplacementFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", there)
		w.deadlines.ExternalEvictor = true
		w.move(time.Second)
		w.want(!w.inService("a"), "the pod out of its Service")
		w.edit("new", notReady)
		w.undo(time.Minute)
		w.wantStopped()
		w.wantUnmarked("a")
	})
}

func TestUndoClearsTheMarksOfFinishedAndAdoptedPods(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(2)
		detached := detachedWith(`{"app":"web","pod-template-hash":"1"}`)
		w.add("failed", here, detached, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		w.add("adopted", here, detached, ownedBy("ReplicaSet"))
		w.undo(time.Second)
		w.wantUnmarked("failed")
		w.wantUnmarked("adopted")
	})
}

func TestUndoFindsADetachThatTheWatchHasNotShown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.restart()
		w.deafen()
		w.api.locked(func() { w.api.losePatchReply = true })
		w.move(500 * time.Millisecond)
		w.want(isDetached(w.get("a")), "the patch applied")
		w.undo(time.Second)
		w.wantUnmarked("a")
	})
}

func TestUndoOutlivesARefusal(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.fail("PATCH pods", http.StatusForbidden)
		w.undo(4 * time.Minute)
		w.wantDone()
		w.want(w.noted("default/a stays detached"), "the pod named")
	})
}

func TestUndoStopsClosingPooledConnections(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1)
		w.add("target", here, ownedBy("DaemonSet"), unlabelled, annotated(ClosePooledAnnotation, "true"))
		w.balancers.reach.Direct = true
		w.meter.inUse.Store(1)
		w.move(15 * time.Second)
		w.want(w.closing() == 1, "pooled connections being closed")
		w.undo(0)
		w.want(w.closing() == 0, "the closing stopped")
	})
}

func TestNothingIsSettledUntilThePodsAreListed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1)
		w.add("a", here, detachedWith(`{"pod-template-hash":"1"}`))
		w.fail("GET pods", http.StatusServiceUnavailable)
		w.giveBack()
		w.want(w.answer.IsWaiting(), "GiveBack to wait")
		w.undo(4 * time.Minute)
		w.want(w.answer.IsWaiting(), "Settle to wait, as Serving cannot tell yet")
		w.fail("GET pods", 0)
		w.undo(time.Minute)
		w.wantUnmarked("a")
		w.want(fmt.Sprint(w.mover.Serving()) == "[{uid-1 [10.0.0.1]}]", "the pod serving")
	})
}

func TestGiveBackLeavesAPodThatWasJustEvicted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.add("new", there)
		w.move(time.Second)
		w.deafen()
		w.move(15 * time.Second)
		w.wantStopped("a")
		w.giveBack()
		w.wantDone()
		w.want(!w.inService("a") && len(w.mover.Serving()) == 0, "the dying pod kept from clients")
	})
}

func TestGiveBackTriesAgainWhenTheAPIReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.fail("PATCH pods", http.StatusServiceUnavailable)
		w.giveBack()
		w.want(w.answer.IsWaiting(), "a wait")
		w.fail("PATCH pods", 0)
		w.giveBack()
		w.wantUnmarked("a")
	})
}

// Its ReplicaSet would adopt the pod, and kill one of the two in mid-request.
func TestUndoGivesNoPodBackOnAStaleView(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.move(time.Second)
		w.deafen()
		w.api.freezeCache()
		w.add("new", there)
		w.undo(5 * time.Second)
		w.want(w.answer.IsWaiting() && isDetached(w.get("a")), "the pod kept detached")
		w.api.locked(func() { w.api.deaf = false })
		w.edit("new", becomesReady)
		w.undo(20 * time.Second)
		w.wantStopped("a")
	})
}
