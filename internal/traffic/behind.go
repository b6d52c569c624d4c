package traffic

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// lookupRetry paces the questions to the API server that have had no final answer.
const lookupRetry = 5 * time.Second

// lookups are questions about the pods behind the node's entrances. Most of those are on other nodes.
type lookups struct {
	mu    sync.Mutex
	byKey map[string]lookup
}

type lookup struct {
	yes, final bool
	// askAt is far off while the question is being asked.
	askAt time.Time
}

// get returns the last answer, or no. It has the question asked in the background until an answer is final.
func (l *lookups) get(key string, question func() (yes, final bool)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.byKey[key]
	if known.final || time.Now().Before(known.askAt) {
		return known.yes
	}
	if l.byKey == nil {
		l.byKey = map[string]lookup{}
	}
	l.byKey[key] = lookup{yes: known.yes, askAt: time.Now().Add(time.Hour)}
	go func() {
		yes, final := question()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.byKey[key] = lookup{yes, final, time.Now().Add(lookupRetry)}
	}()
	return known.yes
}

// podsBehind returns the node's own pods that an entrance is known to lead to.
func (n *Node) podsBehind(entrance Entrance) (behind []*corev1.Pod) {
	pods, _ := n.Pods() // Drain and Ledger see to the error
	services, _ := n.Services()
	for _, pod := range pods {
		var leads bool
		if s := entrance.service; s != nil {
			leads = s.Namespace == pod.Namespace && s.Selects(pod.Labels)
		} else if kubeproxy.MayHavePorts(pod) {
			leads = slices.ContainsFunc(kubeproxy.PodPorts(pod, services.Selecting(pod.Namespace, pod.Labels)), func(p kubeproxy.PodPort) bool { return p.Port == entrance.port })
		}
		if leads {
			behind = append(behind, pod)
		}
	}
	return behind
}

// mayEdit reports whether every pod that may be behind an entrance is known to allow it. It does not block.
func (n *Node) mayEdit(ctx context.Context, entrance Entrance) bool {
	if n.Watcher.options.Asker == nil || entrance.unlisted {
		return false
	}
	if s := entrance.service; s != nil {
		return len(s.Selector) == 0 || n.lookups.get("edit "+s.Key(), func() (allowed, final bool) {
			allowed = true
			err := n.EachPod(ctx, s.Namespace, s.Selector, func(pod *corev1.Pod) bool {
				allowed = AllowsAsking(pod.Annotations)
				return allowed
			})
			return allowed && err == nil, err == nil
		})
	}
	pods, err := n.Pods()
	return err == nil && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !AllowsAsking(pod.Annotations) && kubeproxy.ServesHostPort(pod, entrance.port)
	})
}
