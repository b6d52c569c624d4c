package pods

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func hasRisk(f *Forecast, text string) bool {
	return strings.Contains(strings.Join(f.Risks, "\n"), text)
}

func TestOnlyAForcedDrainOverridesABudget(t *testing.T) {
	c := newCluster(t)
	c.add("a", c.node)
	c.setBudget("web", 1, 1)
	c.skipTo(280 * time.Second)
	c.moveUntilHeldBy("web")
	c.want(!c.isStopped("a"), "the pod running")
	c.deadlines.Forced = true
	c.moveUntilStopped("a")
	c.wantProblems("BudgetOverridden")
}

func TestPodThatMustStopLeavesItsServicesFirstInSpiteOfItsBudget(t *testing.T) {
	c := newCluster(t)
	c.addService()
	c.add("a", c.node)
	c.add("other", there)
	c.setBudget("web", 2, 2)
	c.deadlines.Forced = true
	c.skipTo(235 * time.Second)
	c.moveUntilHeldBy("web")
	c.want(!c.isMarked("a"), "the budget kept while there is time")
	c.skipTo(252 * time.Second)
	c.moveUntil("the pod out of its Service", func() bool { return c.isMarked("a") && !c.mover.moves[c.get("a").UID].verdict.QuietSince.IsZero() })
	c.want(!c.isStopped("a"), "the pod running until it must stop")
	c.skipTo(270 * time.Second)
	c.moveUntilStopped("a")
	c.wantProblems("BudgetOverridden")
}

func TestPodUnderTwoBudgetsGoesWhenBothAllowIt(t *testing.T) {
	c := newCluster(t)
	c.add("a", c.node)
	c.add("other", there)
	c.setBudget("loose", 1, 2)
	c.setBudget("strict", 2, 2)
	c.moveUntilHeldBy("strict")
	c.setBudget("strict", 1, 2)
	c.moveUntilStopped("a")
	c.wantProblems()
}

func TestTwoTargetsDoNotShareOneDisruption(t *testing.T) {
	for _, secondOwner := range []string{"Stable", "Canary"} {
		t.Run(secondOwner, func(t *testing.T) {
			c := newCluster(t)
			c.add("a", c.node, ownedBy("Stable"))
			c.add("b", c.node, ownedBy(secondOwner))
			c.setBudget("web", 1, 2)
			c.balancers.reach = lbderegister.Reach{Direct: true}
			c.moveUntil("a pod stopped", func() bool { return c.isStopped("a") || c.isStopped("b") })
			c.moveUntilHeldBy("web")
			c.want(c.isStopped("a") != c.isStopped("b") && len(c.balancers.removed) == 1, "one pod left running, and in the balancer")
		})
	}
}

func TestPodThatBecomesReadyIsPlannedAgain(t *testing.T) {
	c := newCluster(t)
	name := c.deploy()
	c.must(c.report(name, notReady))
	c.setBudget("web", 1, 0)
	c.moveUntilHeldBy("web")
	c.must(c.report(name, becomesReady))
	c.replace(name)
	c.want(!c.isStopped(name), "the pod replaced first")
}

func TestBudgetIsAskedAgainAfterStickyClients(t *testing.T) {
	c := newCluster(t)
	name := c.deploy(func(template *corev1.PodTemplateSpec) {
		template.Annotations = map[string]string{StickyIdleAnnotation: "1s"}
	})
	c.setBudget("web", 1, 1)
	c.replace(name)
	c.moveUntil("a wait for its clients", func() bool { return strings.Contains(c.answer.Text, "without a bound client") })
	c.setBudget("web", 2, 2)
	c.moveUntilHeldBy("web")
	c.want(!c.isMarked(name), "the pod in its Service while its budget forbids")
}

func TestPinnedPodDoesNotWaitForABudgetThatCannotAllowIt(t *testing.T) {
	c := newCluster(t)
	c.deploy(func(template *corev1.PodTemplateSpec) { template.Spec.NodeName = c.node })
	c.setBudget("web", 1, 1)
	c.want(c.foresee().Why == "it cannot run elsewhere, and the budget web does not let it stop", "a forecast that it stays")
	c.moveUntil("the step done", func() bool { return c.answer.State == step.StateDone })
	c.wantProblems("NotMoved")
}

func TestCrashingPodThatItsBudgetKeepsDoesNotHoldTheMachine(t *testing.T) {
	c := newCluster(t)
	c.add("a", c.node)
	c.must(c.report("a", func(pod *corev1.Pod) {
		pod.Status.Conditions, pod.Status.ContainerStatuses = nil, []corev1.ContainerStatus{{Name: "web", RestartCount: 3}}
	}))
	c.setBudget("web", 1, 0)
	c.deadlines.Forced = true
	c.want(hasRisk(c.foresee(), "is held by the budget web"), "that risk")
	c.moveUntil("the step done", func() bool { return c.answer.State == step.StateDone })
	c.want(!c.isStopped("a"), "the pod left alone")
	c.wantProblems()
}

func TestReplacementMakesRoomInTheBudgetOfAnOnlyReplica(t *testing.T) {
	c := newCluster(t)
	name := c.deploy()
	c.setBudget("web", 1, 1)
	f := c.foresee()
	c.want(f.Method == ReplaceFirst && f.Blocked == "", "a forecast that it goes")
	c.replace(name)
	c.moveUntilStopped(name)
	c.want(c.isMarked(name), "the pod out of its Service first")
	c.wantProblems()
}

func TestForecastNamesTheBudgetThatHoldsTheDrain(t *testing.T) {
	c := newCluster(t)
	c.addService()
	c.add("a", c.node)
	c.setBudget("web", 1, 1)
	f := c.foresee()
	c.want(hasRisk(f, "is held by the budget web: unless that changes, the drain fails") && hasRisk(f, "has no Ready pod on another node"), fmt.Sprint("two risks, got ", f.Risks))
	c.moveUntilHeldBy("web")

	c.add("other", there)
	c.setBudget("web", 1, 2)
	f = c.foresee()
	c.want(f.Blocked == "" && len(f.Risks) == 0 && f.LeavesServices, fmt.Sprint("no risk, got ", f.Risks))
	c.moveUntilStopped("a")
}

func TestKubeletCannotUndoTheMark(t *testing.T) {
	c := newCluster(t)
	c.addService()
	c.add("a", c.node)
	c.add("other", there)
	c.meter.inUse.Store(1)
	c.moveUntil("the pod marked", func() bool { return c.isMarked("a") })
	err := c.report("a", becomesReady)
	c.want(apierrors.IsForbidden(err) && strings.Contains(err.Error(), ReadinessPolicy), fmt.Sprint("a refusal by the policy, got ", err))
	c.undo()
	c.want(!c.isMarked("a") && kube.IsReady(c.get("a")), "the pod back in its Service")
}

// holdAgainstAnotherTool brings a replaced pod to where it is out of its Service, and a connection keeps it running.
func (c *cluster) holdAgainstAnotherTool() (name, replacement string) {
	name = c.deploy()
	c.setBudget("web", 1, 1)
	c.deadlines.ExternalEvictor = true
	c.meter.inUse.Store(1)
	replacement = c.replace(name)
	c.moveUntil("the pod held", func() bool { return c.get(name).Labels[heldLabel] != "" })
	return name, replacement
}

func TestOwnBudgetRefusesOtherToolsAndIsLiftedAfterARestart(t *testing.T) {
	c := newCluster(t)
	name, _ := c.holdAgainstAnotherTool()
	err := c.pods.EvictV1(c.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}})
	c.want(apierrors.IsTooManyRequests(err), fmt.Sprint("a refusal, got ", err))
	c.meter.inUse.Store(0)
	c.restart()
	c.moveUntilStopped(name)
	c.wantProblems()
}

func TestUndoDeletesItsOwnBudgetAndGivesThePodBack(t *testing.T) {
	c := newCluster(t)
	name, replacement := c.holdAgainstAnotherTool()
	c.must(c.report(replacement, notReady))
	c.undo()
	budgets, err := c.Admin.PolicyV1().PodDisruptionBudgets(c.Namespace).List(c.t.Context(), metav1.ListOptions{})
	c.want(err == nil && len(budgets.Items) == 1, "only the application's budget left")
	c.await("the ReplicaSet to adopt the pod", func() bool { return metav1.GetControllerOf(c.get(name)) != nil })
	c.want(kube.IsReady(c.get(name)) && len(c.get(name).Labels) == 2, "the pod as it was")
}
