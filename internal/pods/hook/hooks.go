// Package hook answers pods' preStop hooks once their traffic has gone. It changes no API object.
//
// redirect.go and serve.go take kubelet's calls, and identify.go works out which pods one may stand for.
// hooks.go follows the terminating pods, and wait.go decides when one may stop, or shutdown.go if kubelet stops them all.
package hook

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// Options are what Hooks works with.
type Options struct {
	Settings    config.PreStop
	StreamGrace time.Duration
	// Pods returns the node's pods as last watched, and PodsChanged is woken when they change.
	Pods        func() ([]*corev1.Pod, error)
	PodsChanged *step.Signal
	// RereadPods brings those of a namespace up to date without the watch.
	RereadPods   func(ctx context.Context, namespace string) error
	Services     func(ctx context.Context, namespace string) (kubeproxy.Services, error)
	EachPod      func(ctx context.Context, q kube.Query, visit func(*corev1.Pod) bool) error
	WatchTraffic func(ctx context.Context, notes *step.Notes, changed func()) *traffic.Watcher
	Shutdown     Shutdown
	Verdicts     *Verdicts
	// Warn puts a warning Event on a pod.
	Warn func(pod *corev1.Pod, reason, message string)
	Log  *slog.Logger
}

// Hooks is the hooks of one node.
type Hooks struct {
	Options
	ctx     context.Context
	readers readers

	// rereading is a lock that can be given up on.
	rereading *semaphore.Weighted

	mu      sync.Mutex
	listed  bool
	leavers map[types.UID]*leaver
	calls   map[*call]bool
}

// leaver is a terminating pod that declares the hook.
type leaver struct {
	name string
	uid  types.UID
	// verdict is the last on its traffic.
	verdict atomic.Pointer[traffic.Verdict]
	began   time.Time
	// hooks counts its containers by the target that they ask for.
	hooks map[string]int
	// free ends when the pod may stop, with the reason as its cause.
	free    context.Context
	release context.CancelCauseFunc
	// claimed says, by target, since when all of its requests are accounted for.
	claimed map[string]time.Time
}

// Start follows the node's pods until ctx ends.
func Start(ctx context.Context, options Options) *Hooks {
	h := &Hooks{
		Options: options, ctx: ctx, readers: readers{watch: options.WatchTraffic, log: options.Log},
		rereading: semaphore.NewWeighted(1), leavers: map[types.UID]*leaver{}, calls: map[*call]bool{},
	}
	go func() {
		for {
			changed := h.PodsChanged.Next()
			h.mu.Lock()
			next, _ := h.survey() // the watch tries again by itself
			h.mu.Unlock()
			if !step.Pause(ctx, changed, next) {
				return
			}
		}
	}()
	return h
}

var (
	errPodGone   = errors.New("the pod has gone")
	errNoWait    = errors.New("its deletion leaves no time, as when a drain has waited for it already")
	errGraceEnds = errors.New("its grace period is about to end")
)

// survey brings the leavers in line with the pods, and returns how soon a grace period needs
// another look. It makes no call, so nothing can make it late. The caller holds mu.
func (h *Hooks) survey() (next time.Duration, err error) {
	next = 24 * time.Hour
	all, err := h.Pods()
	if err != nil {
		return next, err
	}
	present := map[types.UID]bool{}
	for _, pod := range all {
		if pod.DeletionTimestamp == nil || kube.IsFinished(pod) {
			continue
		}
		l := h.leavers[pod.UID]
		if l == nil {
			if l = h.admit(pod); l == nil {
				continue
			}
		}
		present[pod.UID] = true
		// A second deletion can shorten the grace period.
		if left := time.Until(l.began.Add(h.mayHold(pod))); left > 0 {
			next = min(next, left)
		} else {
			l.release(errGraceEnds)
		}
	}
	for uid, l := range h.leavers {
		if !present[uid] {
			l.release(errPodGone)
			delete(h.leavers, uid)
		}
	}
	h.listed = true
	return next, nil
}

func (h *Hooks) admit(pod *corev1.Pod) *leaver {
	hooks := prestop.Targets(pod, h.Settings.Port)
	if len(hooks) == 0 {
		return nil
	}
	l := &leaver{name: pod.Namespace + "/" + pod.Name, uid: pod.UID, began: h.beganAt(pod), hooks: hooks, claimed: map[string]time.Time{}}
	l.free, l.release = context.WithCancelCause(h.ctx)
	h.leavers[pod.UID] = l
	if h.mayHold(pod) <= 0 {
		l.release(errNoWait)
	} else {
		go func() { l.release(h.await(l, pod)) }()
	}
	return l
}

// beganAt is when the pod began terminating. The API server's clock may differ from this one, so the
// time is kept between now and the oldest request that has no pod yet.
func (h *Hooks) beganAt(pod *corev1.Pod) time.Time {
	now := time.Now()
	ago := max(0, now.Sub(pod.DeletionTimestamp.Add(-graceOf(pod))))
	var longest time.Duration
	for c := range h.calls {
		if !c.identified {
			longest = max(longest, now.Sub(c.at))
		}
	}
	return now.Add(-min(ago, longest))
}

// mayHold is the part of a terminating pod's grace period that is not the application's.
func (h *Hooks) mayHold(pod *corev1.Pod) time.Duration {
	grace := graceOf(pod)
	if own, injected := prestop.OwnGrace(pod); injected {
		return grace - own
	}
	return grace - min(h.Settings.Reserve, grace/2)
}

func graceOf(pod *corev1.Pod) time.Duration {
	if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
		return time.Duration(min(*seconds, 1<<30)) * time.Second
	}
	return corev1.DefaultTerminationGracePeriodSeconds * time.Second
}
