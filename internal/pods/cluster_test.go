package pods

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
	"github.com/nodeagent/nodeagent/test/apiserver"
)

func TestMain(m *testing.M) { apiserver.Main(m) }

// cluster is a node in a drain, with a real API server and on the real clock. The test plays the
// scheduler and kubelet. Every pod has the label app=web.
type cluster struct {
	*apiserver.Cluster
	t         *testing.T
	pods      typedcorev1.PodInterface
	node      string
	services  kubeproxy.Services
	balancers *podBalancers
	meter     *promptMeter
	deadlines step.Deadlines
	made      int

	mover  *Mover
	stop   context.CancelFunc
	answer step.Answer
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{Cluster: apiserver.New(t), t: t, meter: &promptMeter{}, balancers: &podBalancers{removed: map[string]time.Time{}}}
	c.pods, c.node = c.Admin.CoreV1().Pods(c.Namespace), c.Namespace
	c.deadlines = step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(5 * time.Minute), EntrancesDrained: true}
	return c
}

// promptMeter shows busy traffic that stops the moment that a pod is taken out, so that little is waited for.
type promptMeter struct{ stillMeter }

func (m *promptMeter) Read(_ context.Context, watches []conntrack.Watch) (reading conntrack.Reading, _ error) {
	for _, watch := range watches {
		summary := conntrack.Summary{InUse: int(m.inUse.Load())}
		if !watch.SettledAt.IsZero() {
			summary.UsualGap, summary.LastArrival = time.Millisecond, watch.SettledAt.Add(-traffic.KubeProxySettle)
		}
		reading.Summaries = append(reading.Summaries, summary)
	}
	return reading, nil
}

// restart starts an agent that knows only what the API server does.
func (c *cluster) restart() {
	if c.stop != nil {
		c.stop()
	}
	ctx, stop := context.WithCancel(c.t.Context())
	client, err := kube.New(c.Agent(c.node))
	c.must(err)
	log, changed := slog.New(slog.DiscardHandler), func() {}
	notes, local := &step.Notes{Log: log}, client.Pods.Cache(ctx, kube.PodsOn(c.node), changed)
	services := func() (kubeproxy.Services, error) { return c.services, nil }
	c.stop, c.mover = stop, NewMover(ctx, Options{
		Choices: func() Choices { return Choices{} },
		Client:  client, Node: c.node, Namespace: apiserver.AgentNamespace, Pods: local, Services: services, Balancers: c.balancers,
		Settings:  config.Pods{Move: true, ReplaceFirst: true, MaxReplacements: 10, StreamGrace: time.Minute},
		Traffic:   traffic.NewWatcher(ctx, traffic.Options{Pacer: conntrack.NewPacer(conntrack.ThreadTime), Meter: c.meter, Notes: notes, Changed: changed, CheckDataPlane: func(context.Context) error { return nil }}),
		Entrances: &traffic.Node{Services: services, Pods: local.Items},
		Warn:      func(*corev1.Pod, string, string) {}, KubeletStopsPods: func() bool { return false }, HookVerdict: func(*corev1.Pod) (traffic.Verdict, bool) { return traffic.Verdict{}, false },
		Notes: notes, Log: log, Changed: changed,
	})
	c.await("the node's pods", func() bool {
		_, err := local.Items()
		return err == nil
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) want(ok bool, what string) {
	c.t.Helper()
	if !ok {
		c.t.Fatalf("want %s; the step is %s: %s", what, c.answer.State, c.answer.Text)
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); time.Sleep(50 * time.Millisecond) {
		c.want(!step.Passed(end), what)
	}
}

func (c *cluster) moveUntil(what string, holds func() bool) {
	c.t.Helper()
	if c.mover == nil {
		c.restart()
	}
	c.await(what, func() bool {
		c.answer = c.mover.Move(c.t.Context(), c.deadlines, lbderegister.NodeRemovals{})
		return holds()
	})
}

func (c *cluster) moveUntilHeldBy(budget string) {
	c.t.Helper()
	c.moveUntil("a wait for "+budget, func() bool { return strings.Contains(c.answer.Text, "(the budget "+budget+")") })
}

func (c *cluster) moveUntilStopped(name string) {
	c.t.Helper()
	c.moveUntil(name+" stopped", func() bool { return c.isStopped(name) })
}

// skipTo makes the drain as old as that.
func (c *cluster) skipTo(age time.Duration) {
	c.deadlines.Start = time.Now().Add(-age)
	c.deadlines.Deadline = c.deadlines.Start.Add(5 * time.Minute)
}

func (c *cluster) foresee() *Forecast {
	c.t.Helper()
	c.restart()
	forecasts, err := c.mover.Foresee(c.t.Context(), c.deadlines)
	c.must(err)
	c.mover = nil
	return forecasts[0]
}

func (c *cluster) wantProblems(want ...string) {
	c.t.Helper()
	var got []string
	for _, entry := range c.mover.Ledger(c.deadlines) {
		for _, problem := range entry.Problems {
			got = append(got, string(problem.Reason))
		}
	}
	c.want(fmt.Sprint(got) == fmt.Sprint(want), fmt.Sprintf("the problems %q, got %q", want, got))
}

func (c *cluster) get(name string) *corev1.Pod {
	c.t.Helper()
	pod, err := c.pods.Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	return pod
}

func (c *cluster) isStopped(name string) bool { return c.get(name).DeletionTimestamp != nil }
func (c *cluster) isMarked(name string) bool  { return isMarkedNotReady(c.get(name)) }

func (c *cluster) addService() {
	c.services = kubeproxy.Services{{Namespace: c.Namespace, Name: "web", Selector: selecting("web").MatchLabels}}
}

func webTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selecting("web").MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
	}
}

// add makes a Ready pod with a controller of a kind that the agent does not know.
func (c *cluster) add(name, node string, edits ...func(*corev1.Pod)) {
	template := webTemplate()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName, pod.OwnerReferences = name, node, controlledBy("Task", "web")
	for _, edit := range edits {
		edit(pod)
	}
	_, err := c.pods.Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.must(err)
	c.must(c.report(name, becomesReady))
}

// deploy makes a Deployment of one replica behind the Service web, and returns its pod, which runs on this node.
func (c *cluster) deploy(edits ...func(*corev1.PodTemplateSpec)) string {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{Selector: selecting("web"), Template: webTemplate()}}
	for _, edit := range edits {
		edit(&deployment.Spec.Template)
	}
	_, err := c.Admin.AppsV1().Deployments(c.Namespace).Create(c.t.Context(), deployment, metav1.CreateOptions{})
	c.must(err)
	c.addService()
	return c.startPending(c.node)
}

// startPending waits for the ReplicaSet's next pod, and runs it on the node.
func (c *cluster) startPending(node string) string {
	var pod corev1.Pod
	c.await("a new pod", func() bool {
		list, err := c.pods.List(c.t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Pending"})
		if c.must(err); len(list.Items) > 0 {
			pod = list.Items[0]
		}
		return pod.Name != ""
	})
	if pod.Spec.NodeName == "" {
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
		c.must(c.pods.Bind(c.t.Context(), binding, metav1.CreateOptions{}))
	}
	c.must(c.report(pod.Name, becomesReady))
	return pod.Name
}

// replace moves the pod until it is detached, and starts its replacement on another node.
func (c *cluster) replace(name string) (replacement string) {
	c.moveUntil("the pod detached", func() bool { return isDetached(c.get(name)) })
	return c.startPending(there)
}

// report writes a running pod's status, as kubelet does.
func (c *cluster) report(name string, change func(*corev1.Pod)) error {
	pod := c.get(name)
	if pod.Status.Phase = corev1.PodRunning; pod.Status.PodIP == "" {
		c.made++
		pod.Status.PodIP = fmt.Sprint("10.0.0.", c.made)
	}
	change(pod)
	_, err := c.pods.UpdateStatus(c.t.Context(), pod, metav1.UpdateOptions{FieldManager: "kubelet"})
	return err
}

// setBudget makes or changes a PodDisruptionBudget over all the pods, and waits until its controller has counted them.
func (c *cluster) setBudget(name string, minAvailable, healthy int32) {
	c.t.Helper()
	budgets := c.Admin.PolicyV1().PodDisruptionBudgets(c.Namespace)
	spec := policyv1.PodDisruptionBudgetSpec{Selector: selecting("web"), MinAvailable: new(intstr.FromInt32(minAvailable))}
	c.await("the budget "+name+" to count its pods", func() bool {
		// A write that fails is made again in the next round.
		budget, err := budgets.Get(c.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			_, _ = budgets.Create(c.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
			return false
		}
		if budget.Spec.MinAvailable.IntVal != minAvailable {
			budget.Spec = spec
			_, _ = budgets.Update(c.t.Context(), budget, metav1.UpdateOptions{})
			return false
		}
		return budget.Status.ObservedGeneration == budget.Generation && budget.Status.CurrentHealthy == healthy
	})
}

func (c *cluster) undo() {
	c.t.Helper()
	deadlines := step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(3 * time.Minute)}
	c.await("the drain undone", func() bool {
		c.answer = c.mover.Settle(c.t.Context(), deadlines, lbderegister.NodeRemovals{})
		return !c.answer.IsWaiting()
	})
}
