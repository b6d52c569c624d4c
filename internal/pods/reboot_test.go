package pods

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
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
		w.wantRisk(w.foresee("0 stay db-0", "0 stay db-1")[1], "db-0 would go down with it")
		w.restart()
		w.move(5 * time.Second)
		w.wantDone()
		w.wantProblems("db-0 NotMoved")
	})
}

func TestRebootIsCalledOffIfAMemberGoesDownLateInTheDrain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployDB(here, there, there)
		w.edit("db-0", onTheHost)
		w.move(5 * time.Second)
		w.mover.Confirm(w.t.Context())
		w.wantProblems()
		w.edit("db-1", notReady)
		w.mover.Confirm(w.t.Context())
		w.wantProblems("db-0 NotMoved")
	})
}

func TestPodThatHoldsARebootKeepsServingAndNoticesAScaleDown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.balancers.reach = lbderegister.Reach{Direct: true, Settle: time.Second}
		w.deployDB(here, there, there)
		w.edit("db-0", onTheHost)
		w.edit("db-2", notReady)
		w.move(time.Minute)
		w.want(len(w.balancers.removed) == 0, "db-0 still in its balancer")
		w.api.locked(func() { w.api.others["statefulsets/db"].(*appsv1.StatefulSet).Spec.Replicas = new(int32(2)) })
		w.remove("db-2")
		w.move(time.Minute)
		w.wantDone()
		w.wantProblems()
	})
}

func TestPlanOfARebootCountsThePodsThatStayTogether(t *testing.T) {
	c := newCluster(t)
	c.deadlines.Reboots = true
	for _, name := range []string{"a", "b"} {
		c.add(name, c.node, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
	}
	c.add("other", there)
	c.setBudget("web", 2, 3)
	c.restart()
	forecasts, err := c.mover.Foresee(t.Context(), c.deadlines)
	c.must(err)
	c.want(len(forecasts[0].Risks) == 0 && hasRisk(forecasts[1], "is held by the budget web"), "the second held")
}

// Kubernetes cannot work out maxUnavailable for a DaemonSet, and then refuses every eviction.
func TestDaemonSetsBudgetCountsOnlyWhereItSaysHowManyItNeeds(t *testing.T) {
	c := newCluster(t)
	c.addService()
	c.add("a", c.node, ownedBy("DaemonSet"))
	c.add("other", there, ownedBy("DaemonSet"))
	c.setBudget("strict", 2, 2)
	c.deadlines.Reboots = true
	c.want(hasRisk(c.foresee(), "is held by the budget strict"), "that risk")
	c.moveUntilHeldBy("strict")

	budgets := c.Admin.PolicyV1().PodDisruptionBudgets(c.Namespace)
	c.must(budgets.Delete(t.Context(), "strict", metav1.DeleteOptions{}))
	spec := policyv1.PodDisruptionBudgetSpec{Selector: selecting("web"), MaxUnavailable: new(intstr.FromInt32(1))}
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: spec}, metav1.CreateOptions{})
	c.must(err)
	c.want(len(c.foresee().Risks) == 0, "no risk")
	c.deadlines.Forced = true
	c.moveUntil("the pod out of its Service", func() bool { return c.isMarked("a") })
	c.want(c.mover.moves[c.get("a").UID].facts.Overrode == "", "no budget overridden")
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

// Evicted, it would call the reboot off all the same, and be down until somebody came.
func TestPinnedLastEndpointIsNotEvictedForAReboot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployDB(here)
		w.services = kubeproxy.Services{{Namespace: "default", Name: "db", Selector: map[string]string{"app": "db"}}}
		w.pin("db-0")
		w.move(time.Minute)
		w.wantDone()
		w.wantStopped()
		w.wantProblems("db-0 NotMoved")
		w.wantRisk(w.foresee("0 stay db-0")[0], "which calls the reboot off")
	})
}

func TestRebootIsCalledOffForALastEndpointThatStays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Reboots = false, true
		w.deployWeb(1, "a")
		w.edit("a", mounting("/data", emptyDir))
		w.wantRisk(w.foresee("0 stay a")[0], "has no Ready pod on another node to serve web, which calls the reboot off")
		w.restart()
		w.move(5 * time.Second)
		w.wantDone()
		w.wantProblems("a NotMoved")
		w.wantUnmarked("a")
	})
}
