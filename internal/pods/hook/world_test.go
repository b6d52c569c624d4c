package hook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/disconnect/ask"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

const (
	second  = time.Second
	forEver = 1000 * time.Hour
	busyGap = 10 * time.Millisecond
)

// world is a cluster and a connection table on a fake clock. The Watcher is the real one.
type world struct {
	*Hooks
	t       *testing.T
	changed step.Signal

	// state guards the rest.
	state sync.Mutex
	// stored is the API server's pods, and watched is the agent's copy of those on its node.
	stored, watched map[string]*corev1.Pod
	stalled, noAPI  bool
	// These are kubelet's graceful shutdown and the drain in it.
	shuttingDown, trafficGone, drained bool
	blind, ongoing                     bool
	skew                               time.Duration
	services                           kubeproxy.Services
	clients                            map[netip.Addr]clients
	apiCalls, reads                    int
	watchers, askings                  int
	events                             []string
	log                                strings.Builder
}

// clients arrive one gap apart until a moment. streams never end.
type clients struct {
	gap     time.Duration
	until   time.Time
	streams int
}

func inWorld(t *testing.T, name string, test func(w *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, stored: map[string]*corev1.Pod{}, watched: map[string]*corev1.Pod{}, clients: map[netip.Addr]clients{}}
			w.services = kubeproxy.Services{{Namespace: "shop", Name: "web", Selector: map[string]string{"app": "web"}}}
			w.Hooks = Start(t.Context(), w.options())
			w.elsewhere("peer", true)
			time.Sleep(time.Minute)
			test(w)
		})
	})
}

func (w *world) with(change func()) {
	w.state.Lock()
	defer w.state.Unlock()
	change()
}

func (w *world) api(answer func()) (err error) {
	w.with(func() {
		if w.apiCalls++; w.noAPI {
			err = errors.New("connection refused")
		} else {
			answer()
		}
	})
	return err
}

func (w *world) options() Options {
	return Options{
		Settings: config.Default().PreStop, StreamGrace: 30 * second, PodsChanged: &w.changed,
		Shutdown: w.shutdown(), Verdicts: new(Verdicts),
		Log: slog.New(slog.NewTextHandler(w, nil)),
		Pods: func() (pods []*corev1.Pod, _ error) {
			w.with(func() { pods = slices.Collect(maps.Values(w.watched)) })
			return pods, nil
		},
		RereadPods: func(context.Context, string) error { return w.api(w.copyPods) },
		Services: func(context.Context, string) (all kubeproxy.Services, err error) {
			err = w.api(func() { all = w.services })
			return all, err
		},
		EachPod: func(_ context.Context, q kube.Query, visit func(*corev1.Pod) bool) error {
			selector, _ := labels.Parse(q.Labels)
			return w.api(func() {
				for _, pod := range w.stored {
					if selector.Matches(labels.Set(pod.Labels)) && !visit(pod) {
						return
					}
				}
			})
		},
		WatchTraffic: func(ctx context.Context, notes *step.Notes, changed func()) *traffic.Watcher {
			w.with(func() { w.watchers++ })
			return traffic.NewWatcher(ctx, traffic.Options{
				Pacer: conntrack.NewPacer(conntrack.ThreadTime),
				Asker: func(ctx context.Context) traffic.Request {
					w.with(func() { w.askings++ })
					return new(ask.Asker).Open(ctx)
				},
				Meter: w, QuietFloor: 5 * second, Notes: notes, Changed: changed, CheckDataPlane: func(context.Context) error { return nil },
			})
		},
		Warn: func(pod *corev1.Pod, reason, _ string) {
			w.with(func() { w.events = append(w.events, pod.Name+" "+reason) })
		},
	}
}

type worldShutdown struct{ w *world }

func (w *world) shutdown() Shutdown { return worldShutdown{w} }

func (s worldShutdown) Begun() (begun bool) {
	s.w.with(func() { begun = s.w.shuttingDown })
	return begun
}

func (worldShutdown) MayHold(_ *corev1.Pod, hasClients bool) time.Duration {
	if hasClients {
		return 90 * second
	}
	return 0
}

func (s worldShutdown) Progress() (trafficGone, ended bool) {
	s.w.with(func() { trafficGone, ended = s.w.trafficGone, s.w.drained })
	return trafficGone, ended
}

// inject gives a running pod the hook as the admission policy does, with 30 s of its own.
func (w *world) inject(name string) (target string) {
	w.edit(name, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{prestop.OwnGraceAnnotation: "30"}
		pod.Spec.TerminationGracePeriodSeconds, pod.Spec.Containers = new(int64(150)), []corev1.Container{hooked("", intstr.FromInt32(10288), "/drain")}
		target = pod.Status.PodIPs[0].IP + "/drain"
	})
	return target
}

func (w *world) copyPods() {
	w.watched = maps.Clone(w.stored)
	maps.DeleteFunc(w.watched, func(_ string, pod *corev1.Pod) bool { return pod.Spec.NodeName != "here" })
	w.changed.Wake()
}

func (w *world) Write(line []byte) (int, error) {
	w.with(func() { w.log.Write(line) })
	return len(line), nil
}

func (w *world) Read(_ context.Context, watches []conntrack.Watch) (reading conntrack.Reading, err error) {
	w.state.Lock()
	defer w.state.Unlock()
	if w.reads++; w.blind {
		return reading, errors.New("no table")
	}
	for _, watch := range watches {
		c, last := w.clients[watch.Addr], time.Now()
		summary := conntrack.Summary{InUse: c.streams}
		if !c.until.IsZero() && c.until.Before(last) {
			last = c.until
		}
		if w.ongoing {
			summary.Ongoing = c.streams
		}
		if c.gap > 0 {
			summary.UsualGap, summary.LastArrival = c.gap, last.Truncate(c.gap)
		}
		if c.gap > 0 && c.gap < 8*second && !watch.SettledAt.IsZero() {
			summary.LastSteady, summary.Late = summary.LastArrival, int(max(last.Sub(watch.SettledAt), 0)/c.gap)
		}
		reading.Summaries = append(reading.Summaries, summary)
	}
	return reading, nil
}

func (w *world) Close(context.Context, []disconnect.Target, disconnect.Selection) (disconnect.Closed, error) {
	w.t.Error("the hook only reads")
	return disconnect.Closed{}, nil
}

func (w *world) SetGone([]netip.Addr) {}

// edit changes a pod in the API server, or removes it if change is nil.
func (w *world) edit(name string, change func(*corev1.Pod)) {
	w.with(func() {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Labels: map[string]string{"app": "web"}}}
		if old := w.stored[name]; old != nil {
			pod = old.DeepCopy()
		}
		if delete(w.stored, name); change != nil {
			change(pod)
			w.stored[name] = pod
		}
		if !w.stalled {
			w.copyPods()
		}
	})
}

func setReady(pod *corev1.Pod, ready bool) {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.Now()}}
}

func (w *world) elsewhere(name string, ready bool) {
	w.edit(name, func(pod *corev1.Pod) { setReady(pod, ready) })
}

func hooked(host string, port intstr.IntOrString, path string) corev1.Container {
	return corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: host, Port: port, Path: path}}}}
}

// run starts a pod on the node, with clients one gap apart for so long from now.
func (w *world) run(name string, gap, lasting time.Duration, streams int) {
	w.edit(name, func(pod *corev1.Pod) {
		addr := netip.MustParseAddr(fmt.Sprintf("fd00::%x", len(w.clients)+1))
		w.clients[addr] = clients{gap, time.Now().Add(lasting), streams}
		pod.Spec = corev1.PodSpec{NodeName: "here", Containers: []corev1.Container{hooked("127.0.0.1", intstr.FromInt32(10288), "/web")}}
		pod.Status.PodIPs = []corev1.PodIP{{IP: addr.String()}}
		setReady(pod, true)
	})
}

func (w *world) remove(name string, grace time.Duration) {
	w.edit(name, func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(w.skew+grace))), new(int64(grace.Seconds()))
	})
}

type answer struct {
	after  time.Duration
	reason string
}

// ask is kubelet's request.
func (w *world) ask() <-chan answer { return w.askFor("/web") }

func (w *world) askFor(target string) <-chan answer {
	answered, began := make(chan answer, 1), time.Now()
	go func() {
		reason, err := w.hold(w.t.Context(), target, began)
		if err != nil {
			reason = err.Error()
		}
		answered <- answer{time.Since(began), reason}
	}()
	return answered
}

func (w *world) stop(name string, grace time.Duration) <-chan answer {
	w.remove(name, grace)
	return w.ask()
}

// want allows for a few readings after the time.
func (w *world) want(answered <-chan answer, after time.Duration, reason string) {
	w.t.Helper()
	if got := <-answered; got.after < after-busyGap || got.after > after+2*second || !strings.Contains(got.reason, reason) {
		w.t.Errorf("the hook returned after %s as %q, want %s and %q", got.after, got.reason, after, reason)
	}
}
