package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

var onTheHost = mounting("/data", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv/db"}})

func TestRebootWaitsForTheOtherMembersOfAPodThatStays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployDB(here, there, there)
		w.edit("db-0", onTheHost)
		w.edit("db-1", notReady)
		w.wantRisk(w.foresee("0 stay db-0")[0], "is held by the member db-1")
		w.restart()
		w.move(4 * time.Minute)
		w.want(w.answer.State != step.StateDone, "a reboot with two members down")
		w.edit("db-1", becomesReady)
		w.move(5 * time.Second)
		w.wantDone()
		w.want(!isMarkedNotReady(w.get("db-0")), "db-0 Ready until the shutdown")
		w.wantProblems()
	})
}

func TestRebootDoesNotTakeTwoMembersDownAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployDB(here, here, there)
		w.edit("db-0", onTheHost)
		w.edit("db-1", onTheHost)
		w.wantRisk(w.foresee("0 stay db-0", "0 stay db-1")[0], "is held by the member db-1")
		w.restart()
		w.move(4 * time.Minute)
		w.want(w.answer.State != step.StateDone, "a reboot with two members down")
	})
}

func TestRebootWaitsForTheBudgetOfAPodThatStays(t *testing.T) {
	c := newCluster(t)
	c.deadlines.Reboots = true
	c.add("a", c.node, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
	c.setBudget("web", 1, 1)
	c.want(hasRisk(c.foresee(), "is held by the budget web"), "that risk")
	c.restart()
	c.moveUntilHeldBy("web")
	c.add("other", there)
	c.setBudget("web", 1, 2)
	c.moveUntil("the end", func() bool { return c.answer.State == step.StateDone })
	c.want(!c.isStopped("a"), "the pod running")
}

func TestPlanOfARebootNamesALastEndpointThatStays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployWeb(1, "a")
		w.edit("a", mounting("/data", emptyDir))
		w.wantRisk(w.foresee("0 stay a")[0], "has no Ready pod on another node to serve web")
	})
}
