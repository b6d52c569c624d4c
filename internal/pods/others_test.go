package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

func withInjectedHook(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, prestop.OwnGraceAnnotation, "20")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(140))
	hook := &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(10288), Path: "/drain"}}}
	pod.Spec.Containers = []corev1.Container{{Name: "web", Image: "web", Lifecycle: hook}}
}

func evictedByAnother(pod *corev1.Pod) {
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(140*time.Second))), new(int64(140))
}

func TestADrainsEvictionLeavesTheHookNoTime(t *testing.T) {
	c := newCluster(t)
	c.add("a", c.node, withInjectedHook)
	c.moveUntilStopped("a")
	c.want(*c.get("a").DeletionGracePeriodSeconds == 20, "only the application's own grace period")
}

func TestADetachedPodHasAControllerForKubectlsSake(t *testing.T) {
	c := newCluster(t)
	c.deadlines.ExternalEvictor = true
	name, budgets := c.deploy(), c.Admin.PolicyV1().PodDisruptionBudgets(c.Namespace)
	c.moveUntil("the pod detached", func() bool { return isDetached(c.get(name)) })
	owner := metav1.GetControllerOf(c.get(name))
	c.want(owner != nil && owner.Kind == "Deployment", "its Deployment as its controller")

	spec := policyv1.PodDisruptionBudgetSpec{Selector: selecting("web"), MaxUnavailable: new(intstr.FromInt32(0))}
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: spec}, metav1.CreateOptions{})
	c.must(err)
	c.await("a budget to count it as the one replica", func() bool {
		budget, err := budgets.Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && budget.Status.ExpectedPods == 1 && budget.Status.CurrentHealthy == 1
	})

	c.restart()
	c.undo()
	c.await("its ReplicaSet to adopt it", func() bool {
		pod := c.get(name)
		owner := metav1.GetControllerOf(pod)
		return owner != nil && owner.Kind == "ReplicaSet" && len(pod.OwnerReferences) == 1
	})
}

func TestAnotherToolsDrainIsOnlyWatched(t *testing.T) {
	for name, c := range map[string]struct {
		held     bool
		problems []string
	}{"with the hook": {held: true}, "without": {problems: []string{"a StillInServices"}}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.deadlines.Forced, w.deadlines.ByOthers, w.deadlines.ExternalEvictor = false, true, true
				w.deployWeb(1, "a")
				w.services[0].Local, w.services[0].Entrances = true, []kubeproxy.Entrance{{Port: 30080}}
				w.move(time.Minute)
				w.wantStopped()
				w.wantUnmarked("a")
				w.want(w.answer.IsWaiting() && w.mover.AwaitSuccessors(nil) != "", "the node kept in the balancer of its Local Service")
				w.add("b", there)
				w.move(5 * time.Second)
				w.want(w.mover.AwaitSuccessors(nil) == "", "the node free to leave that")

				if c.held {
					w.edit("a", withInjectedHook)
					w.hookVerdicts = map[string]traffic.Verdict{"a": {Read: true, Drained: true, QuietSince: time.Now()}}
				}
				w.edit("a", evictedByAnother)
				w.move(time.Second)
				w.remove("a")
				w.move(time.Second)
				w.wantDone()
				w.wantProblems(c.problems...)
			})
		})
	}
}

func TestAPodThatIsBeingEvictedKeepsTheNodeInNoBalancerThatHasAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.ByOthers, w.deadlines.ExternalEvictor = false, true, true
		w.deployWeb(2, "a")
		w.add("b", there)
		w.services[0].Local, w.services[0].Entrances = true, []kubeproxy.Entrance{{Port: 30080}}
		w.edit("a", evictedByAnother)
		w.move(time.Second)
		w.want(w.mover.AwaitSuccessors(nil) == "", "the node free to leave")
	})
}

func TestAPodIsEvictedBeforeKubeletWouldStopIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.kubeletStops, w.kubeletStopsAt = true, time.Now().Add(15*time.Second)
		w.deployWeb(2, "a")
		w.add("b", there)
		w.move(13 * time.Second) // no replacement comes
		w.wantStopped()
		w.want(!w.inService("a"), "the pod out of its Service")
		w.move(time.Second)
		w.wantStopped("a")
	})
}
