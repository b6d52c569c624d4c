package shutdown

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Kubelet is kubelet's own graceful node shutdown, within which a drain must fit. It stops the pods
// band by band, and only the preStop hook holds one for the drain.
type Kubelet struct {
	Lock   *Lock
	Client *kube.Client
	Self   *node.Self
	Events *node.Events
	Drains func() drain.Snapshot
	// Holds reports whether the agent would get a pod's preStop hook.
	Holds func(*corev1.Pod) bool
	// InPod means that kubelet stops the agent too, in its last band.
	InPod bool
	Log   *slog.Logger

	mu    sync.Mutex
	known coverage
	// notice is the shutdown's, as it was last passed on to inbox.
	notice trigger.Notice
	inbox  trigger.Inbox
}

func (k *Kubelet) coverage() coverage {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.known
}

// Begun is true in a shutdown that kubelet answers too.
func (k *Kubelet) Begun() bool {
	_, announced := k.Lock.Announced()
	return announced && k.Lock.Status().KubeletInhibits
}

// MayHold implements hook.Shutdown.
func (k *Kubelet) MayHold(pod *corev1.Pod, hasClients bool) time.Duration {
	return k.coverage().bands.mayHold(pod, hasClients)
}

// Progress implements hook.Shutdown.
func (k *Kubelet) Progress() (trafficGone, ended bool) {
	s := k.Drains()
	trafficGone = slices.ContainsFunc(s.Drain.Steps, func(st api.Step) bool { return st.Name == "traffic" && !st.Ended.IsZero() })
	return trafficGone, !k.Begun() || s.HeldBy(trigger.Shutdown) && !s.Running
}

// StopsAt is the latest that a pod gets SIGTERM in the shutdown that has begun.
func (k *Kubelet) StopsAt(pod *corev1.Pod) time.Time {
	began, _ := k.Lock.Announced()
	c := k.coverage()
	if c.bands == nil {
		c.bands, c.occupied = bands{{0, assumedPeriod}, {systemCritical, assumedPeriod}}, map[int]bool{0: true}
	}
	if k.Holds(pod) {
		began = began.Add(c.bands.mayHold(pod, true))
	}
	return began.Add(c.startsBy(pod))
}

// Within returns an inbox that ends a shutdown's drain before kubelet would kill the agent.
func (k *Kubelet) Within(inbox trigger.Inbox) trigger.Inbox {
	k.inbox = inbox
	return limited{k}
}

type limited struct{ *Kubelet }

func (l limited) Withdraw(source trigger.Source) { l.inbox.Withdraw(source) }

func (l limited) Notify(n trigger.Notice) {
	began, _ := l.Lock.Announced()
	l.notify(n, began.Add(l.coverage().bands.total()))
}

// lastWords is for the report to reach the journal and the Node.
const lastWords = time.Second

func (k *Kubelet) notify(n trigger.Notice, killedAt time.Time) {
	if last := killedAt.Add(-lastWords); k.Begun() && k.InPod && k.coverage().bands != nil && last.Before(n.Deadline) {
		n.Deadline = last
	}
	k.mu.Lock()
	k.notice = n
	k.mu.Unlock()
	k.inbox.Notify(n)
}

// Stopping is for the agent's SIGTERM, which shows that its own band has begun.
func (k *Kubelet) Stopping() {
	k.mu.Lock()
	n, bands := k.notice, k.known.bands
	k.mu.Unlock()
	if k.Begun() && n.Source != "" && bands != nil {
		k.notify(n, time.Now().Add(bands[len(bands)-1].period))
	}
}

// Problem says which pods kubelet would stop before the drain, or returns nothing.
func (k *Kubelet) Problem() string {
	switch c := k.coverage(); {
	case !k.Lock.Status().KubeletInhibits:
		return ""
	case !c.listed:
		return "kubelet's graceful node shutdown is on, and the node's pods and Services have not been read yet"
	case len(c.lacking) > 0:
		return "kubelet's graceful node shutdown stops pods that lack the agent's preStop hook before their traffic has left: " + step.List(c.lacking)
	}
	return ""
}

// Period says how long an ordinary pod can be held.
func (k *Kubelet) Period() string {
	c := k.coverage()
	text := fmt.Sprint("kubelet's graceful shutdown lets the preStop hook hold a pod for ", c.bands.mayHold(nil, true))
	if c.bands == nil {
		text += ", by assumption, as its settings cannot be read"
	}
	return text
}

// Note adds a note that says why pods are killed under the drain, if that happens before ctx ends.
func (k *Kubelet) Note(ctx context.Context, notes *step.Notes) {
	k.Lock.Changed.Follow(ctx, func() bool { return !k.Begun() })
	if problem := k.Problem(); ctx.Err() == nil && problem != "" {
		notes.Add(problem)
	}
}
