package pods

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/disconnect/ask"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

const here, there = "n1", "n2"

// world is a node in a drain, on a fake clock. Its table shows no traffic, so a pod takes its settle time.
type world struct {
	t              *testing.T
	api            *memoryAPI
	balancers      *podBalancers
	meter          *stillMeter
	services       kubeproxy.Services
	removals       lbderegister.NodeRemovals
	deadlines      step.Deadlines
	limit          int
	made           int
	kubeletStops   bool
	kubeletStopsAt time.Time
	hookVerdicts   map[string]traffic.Verdict
	otherMeter     traffic.Meter
	// askings counts the entrances whose clients were to be asked to leave.
	askings atomic.Int32

	mover  *Mover
	stop   context.CancelFunc
	wake   step.Signal
	answer step.Answer
}

func inWorld(t *testing.T, scenario func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		scenario(&world{
			t: t, limit: 10, meter: &stillMeter{}, balancers: &podBalancers{removed: map[string]time.Time{}},
			api: &memoryAPI{pods: map[string]*corev1.Pod{}, leases: map[string]*coordinationv1.Lease{}, failing: map[string]int{}, others: map[string]metav1.Object{
				"validatingadmissionpolicies/" + ReadinessPolicy: &metav1.ObjectMeta{}, "validatingadmissionpolicybindings/" + ReadinessPolicy: &metav1.ObjectMeta{},
			}},
			deadlines: step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(5 * time.Minute), Forced: true, EntrancesDrained: true},
		})
	})
}

// restart starts an agent that knows only what the API server does.
func (w *world) restart() {
	if w.stop != nil {
		w.stop()
	}
	ctx, stop := context.WithCancel(w.t.Context())
	client, err := kube.New(&rest.Config{Host: "http://127.0.0.1", Transport: w.api})
	if err != nil {
		w.t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	notes := &step.Notes{Log: log}
	w.stop, w.mover = stop, NewMover(ctx, Options{
		Choices: func() Choices { return Choices{} },
		Client:  client, Node: here, Namespace: "default", KubeletStopsPods: func() bool { return w.kubeletStops }, Balancers: w.balancers, Notes: notes, Log: log, Changed: w.wake.Wake,
		KubeletStopsAt: func(*corev1.Pod) time.Time { return w.kubeletStopsAt },
		HookVerdict: func(pod *corev1.Pod) (verdict traffic.Verdict, held bool) {
			verdict, held = w.hookVerdicts[pod.Name]
			return verdict, held
		},
		Pods:     client.Pods.Cache(ctx, kube.PodsOn(here), w.wake.Wake),
		Services: func() (kubeproxy.Services, error) { return w.services, nil },
		Settings: config.Pods{Move: true, ReplaceFirst: true, MaxReplacements: w.limit, StreamGrace: 30 * time.Second},
		Warn:     func(*corev1.Pod, string, string) {},
		Traffic: traffic.NewWatcher(ctx, traffic.Options{
			Pacer: conntrack.NewPacer(conntrack.ThreadTime),
			Asker: func(ctx context.Context) traffic.Request {
				w.askings.Add(1)
				return new(ask.Asker).Open(ctx)
			},
			Meter: cmp.Or[traffic.Meter](w.otherMeter, w.meter), Notes: notes, Changed: w.wake.Wake, CheckDataPlane: func(context.Context) error { return nil },
		}),
	})
	w.mover.Entrances = &traffic.Node{Services: w.mover.Services, Pods: w.mover.Pods.Items, Cluster: kubeproxy.NewCluster(ctx, client)}
	synctest.Wait()
}

// run repeats a step as the drain does, until it is done or the time is up, and fails one that spins.
func (w *world) run(limit time.Duration, do func(*Mover, context.Context, step.Deadlines, lbderegister.NodeRemovals) step.Answer) {
	w.t.Helper()
	if w.mover == nil {
		w.restart()
	}
	for end, passes := time.Now().Add(limit), 0; ; passes++ {
		synctest.Wait()
		woken := w.wake.Next()
		if w.answer = do(w.mover, w.t.Context(), w.deadlines, w.removals); !w.answer.IsWaiting() || step.Passed(end) {
			synctest.Wait()
			return
		}
		if passes > 100+20*int(limit.Seconds()) {
			w.t.Fatalf("the step spins, waiting for %s", w.answer.Text)
		}
		step.Pause(w.t.Context(), woken, 500*time.Millisecond)
	}
}

func (w *world) move(limit time.Duration) { w.run(limit, (*Mover).Move) }

func (w *world) undo(limit time.Duration) {
	w.deadlines = step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(3 * time.Minute)}
	w.run(limit, (*Mover).Settle)
}

func (w *world) giveBack() {
	w.run(0, func(m *Mover, ctx context.Context, deadlines step.Deadlines, _ lbderegister.NodeRemovals) step.Answer {
		return m.GiveBack(ctx, deadlines)
	})
}

func controlledBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

// deployWeb makes the Deployment web and its Service, with the named pods on this node.
func (w *world) deployWeb(replicas int32, names ...string) *appsv1.Deployment {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "web"}, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selecting("web")}}
	deployment.Spec.Template.Labels = map[string]string{"app": "web"}
	w.api.others["deployments/web"] = deployment
	w.api.others["replicasets/web-1"] = &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{OwnerReferences: controlledBy("Deployment", "web")}}
	w.services = kubeproxy.Services{{Namespace: "default", Name: "web", Selector: map[string]string{"app": "web"}}}
	for _, name := range names {
		w.add(name, here)
	}
	return deployment
}

// deployDB makes the StatefulSet db, with a member on each of the nodes.
func (w *world) deployDB(nodes ...string) {
	w.api.others["statefulsets/db"] = &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "db"},
		Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(len(nodes))), Selector: selecting("db")},
	}
	for i, node := range nodes {
		w.add(fmt.Sprint("db-", i), node, member)
	}
}

func member(pod *corev1.Pod) {
	pod.Labels, pod.OwnerReferences = map[string]string{"app": "db"}, controlledBy("StatefulSet", "db")
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
}

func (w *world) pin(members ...string) {
	for _, name := range members {
		w.api.others["persistentvolumeclaims/"+name] = &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name},
		}
		w.api.others["persistentvolumes/"+name] = volumeOn(corev1.LabelHostname, here)
	}
}

// add makes a Ready pod of web, unless the edits say otherwise.
func (w *world) add(name, node string, edits ...func(*corev1.Pod)) {
	w.made++
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: types.UID(fmt.Sprint("uid-", w.made)), OwnerReferences: controlledBy("ReplicaSet", "web-1"),
			Labels: map[string]string{"app": "web", "pod-template-hash": "1"}, Annotations: map[string]string{},
		},
		Spec:   corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: fmt.Sprint("10.0.0.", w.made)}}},
	}
	becomesReady(pod)
	for _, edit := range edits {
		edit(pod)
	}
	w.api.locked(func() { w.api.store(name, pod) })
}

func becomesReady(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		{Type: corev1.ContainersReady, Status: corev1.ConditionTrue},
	}
}

func notReady(pod *corev1.Pod) { pod.Status.Conditions = nil }

func unschedulable(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "no room"}}
}

func ownedBy(kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.OwnerReferences = controlledBy(kind, "other") }
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func (w *world) get(name string) (pod *corev1.Pod) {
	w.api.locked(func() { pod = w.api.pods[name].DeepCopy() })
	return pod
}

func (w *world) edit(name string, change func(*corev1.Pod)) {
	pod := w.get(name)
	change(pod)
	w.api.locked(func() { w.api.store(name, pod) })
}

func (w *world) remove(name string)         { w.api.locked(func() { w.api.store(name, nil) }) }
func (w *world) fail(call string, code int) { w.api.locked(func() { w.api.failing[call] = code }) }
func (w *world) deafen()                    { w.api.locked(func() { w.api.deaf = true }) }

func (w *world) want(ok bool, what string) {
	w.t.Helper()
	if !ok {
		w.t.Fatalf("want %s; the step is %s: %s; notes: %q", what, w.answer.State, w.answer.Text, w.mover.Notes.Lines())
	}
}

func (w *world) wantStopped(names ...string) {
	w.t.Helper()
	var got []string
	w.api.locked(func() { got = slices.Clone(w.api.stopped) })
	w.want(slices.Equal(got, names), fmt.Sprintf("%v stopped, got %v", names, got))
}

func (w *world) wantDone() {
	w.t.Helper()
	w.want(w.answer.State == step.StateDone, "the step done")
}

func (w *world) wantUnmarked(name string) {
	w.t.Helper()
	pod := w.get(name)
	_, marked := pod.Annotations[DetachedMark]
	w.want(!marked && !isMarkedNotReady(pod) && fmt.Sprint(pod.Labels) == "map[app:web pod-template-hash:1]", fmt.Sprintf("%s as it was, got %v", name, pod.Labels))
}

func (w *world) noted(text string) bool {
	return strings.Contains(strings.Join(w.mover.Notes.Lines(), "\n"), text)
}

func (w *world) inService(name string) bool {
	pod := w.get(name)
	return pod.Labels["app"] == "web" && !isMarkedNotReady(pod)
}

// wantProblems checks the reasons of the whole ledger, each after its pod's name.
func (w *world) wantProblems(want ...string) {
	w.t.Helper()
	var got, lines []string
	for _, entry := range w.mover.Ledger(w.deadlines) {
		for _, problem := range entry.Problems {
			got = append(got, strings.TrimPrefix(entry.Name, "default/")+" "+string(problem.Reason))
			w.want(problem.Fix != "" && !strings.HasSuffix(problem.Text, " "), fmt.Sprint("a whole sentence and a fix, got ", problem))
		}
		lines = append(lines, entry.Lines()...)
	}
	slices.Sort(got)
	w.want(slices.Equal(got, want), fmt.Sprintf("the problems %q, got %q: %q", want, got, lines))
}

// podBalancers reach every pod in the same way.
type podBalancers struct {
	mu      sync.Mutex
	reach   lbderegister.Reach
	removed map[string]time.Time
}

func (b *podBalancers) Reach(lbderegister.Pod) lbderegister.Reach                   { return b.reach }
func (*podBalancers) AwaitHealthy(lbderegister.Pod, []lbderegister.Pod, int) string { return "" }
func (*podBalancers) CheckPod(lbderegister.Pod, step.Deadlines) string              { return "" }
func (*podBalancers) ForgetPod(lbderegister.Pod)                                    {}

func (*podBalancers) PodCheckers(lbderegister.Pod) []netip.Addr { return nil }

func (b *podBalancers) RestorePod(pod lbderegister.Pod) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.removed, pod.UID)
}

func (b *podBalancers) RemovePod(pod lbderegister.Pod) (time.Time, string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.removed[pod.UID].IsZero() {
		b.removed[pod.UID] = time.Now()
	}
	return b.removed[pod.UID], ""
}

// stillMeter sees no arrivals.
type stillMeter struct{ inUse, ongoing, gone, idleCloses atomic.Int32 }

func (m *stillMeter) SetGone(addrs []netip.Addr) { m.gone.Store(int32(len(addrs))) }

func (m *stillMeter) Read(_ context.Context, watches []conntrack.Watch) (conntrack.Reading, error) {
	return conntrack.Reading{Summaries: slices.Repeat([]conntrack.Summary{{InUse: int(m.inUse.Load()), Ongoing: int(m.ongoing.Load())}}, len(watches))}, nil
}

func (m *stillMeter) Close(_ context.Context, _ []disconnect.Target, which disconnect.Selection) (disconnect.Closed, error) {
	if which == disconnect.IdleFlows {
		m.idleCloses.Add(1)
	}
	return disconnect.Closed{}, nil
}

// goneAddrs counts the addresses that the table has been told are dead.
func (w *world) goneAddrs() int32 {
	w.mover.Traffic.Judge(traffic.Entrance{Name: "any"})
	time.Sleep(300 * time.Millisecond)
	return w.meter.gone.Load()
}

// closing counts the pods whose pooled connections are being closed.
func (w *world) closing() (count int32) {
	for _, mv := range w.mover.moves {
		if mv.stopClosing != nil {
			count++
		}
	}
	return count
}
