// Package recovery follows a node from the end of an undo until it serves as it did before.
package recovery

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// schedulingTime lets the pods that have waited for this node arrive on it.
const schedulingTime = 2 * time.Second

// Watcher says what a node that has been put back in service still lacks.
type Watcher struct {
	Drains  func() drain.Snapshot
	Changed *step.Signal
	Journal *journal.Journal
	IsReady func() bool
	// Watch lasts until ctx ends. busy names the node's entrances that clients reach now.
	Watch func(ctx context.Context) (pods func() ([]*corev1.Pod, error), busy func() []string)
	// GiveBackTurn is repeated until it succeeds.
	GiveBackTurn func(context.Context) error
	// HealthyAfter is how long a balancer is taken to need, where no traffic shows that it has the node again.
	HealthyAfter time.Duration
	BeganOrEnded step.Signal

	waiting  atomic.Pointer[string]
	released atomic.Bool
}

// Release has the node count as recovered, whatever it still lacks.
func (w *Watcher) Release() { w.released.Store(true) }

// Waiting completes "waiting for ...", and is empty for a node that has recovered.
func (w *Watcher) Waiting() string {
	if waiting := w.waiting.Load(); !w.Journal.Record().Recovering {
		return ""
	} else if waiting != nil {
		return *waiting
	}
	return "a first look at its pods"
}

// Run makes no call unless a drain has been undone.
func (w *Watcher) Run(ctx context.Context) {
	for ctx.Err() == nil {
		w.Changed.Follow(ctx, func() bool { return !w.isDue() })
		if w.BeganOrEnded.Wake(); w.follow(ctx) {
			w.Journal.Update(func(r *journal.Record) { r.Recovering = false })
		}
		w.waiting.Store(nil)
		w.released.Store(false)
		w.BeganOrEnded.Wake()
	}
}

func (w *Watcher) isDue() bool {
	return w.Drains().State() == api.InService && w.Journal.Record().Recovering
}

// follow gives up when another drain begins.
func (w *Watcher) follow(ctx context.Context) (recovered bool) {
	if ctx.Err() != nil {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began, before := time.Now(), w.lastLedger()
	pods, busy := w.Watch(ctx)
	var silent []string
	for _, entry := range before {
		if entry.Kind == ledger.KindEntrance {
			silent = append(silent, entry.Name)
		}
	}
	for w.isDue() {
		if step.Passed(began.Add(w.HealthyAfter)) {
			silent = nil
		} else if len(silent) > 0 {
			reached := busy()
			silent = slices.DeleteFunc(silent, func(name string) bool { return slices.Contains(reached, name) })
		}
		var waiting string
		switch all, err := pods(); {
		case w.released.Load():
		case !w.IsReady():
			waiting = "the Node to be Ready"
		case err != nil || !step.Passed(began.Add(schedulingTime)):
			waiting = "a first look at its pods"
		case len(notReady(all, before)) > 0:
			waiting = "its pods to be Ready: " + step.List(notReady(all, before))
		case len(silent) > 0:
			waiting = "its load balancers to send to it again: " + step.List(silent)
		}
		if waiting == "" {
			if w.GiveBackTurn(ctx) == nil {
				return true
			}
			waiting = "the API server, to give its turn back"
		}
		if w.waiting.Store(&waiting); !step.Pause(ctx, nil, time.Second) {
			break
		}
	}
	return false
}

func (w *Watcher) lastLedger() []ledger.Entry {
	if last := w.Drains().Last; last != nil {
		return last.Joined().Ledger
	}
	return nil
}

// notReady leaves out Jobs, and the workloads that were not Ready before the drain either.
func notReady(pods []*corev1.Pod, before []ledger.Entry) (names []string) {
	for _, pod := range pods {
		excused := slices.ContainsFunc(before, func(e ledger.Entry) bool { return e.WasNotReady && e.Workload == kube.WorkloadOf(pod) })
		if !kube.IsReady(pod) && !kube.IsFinished(pod) && pod.DeletionTimestamp == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && !excused {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names
}
