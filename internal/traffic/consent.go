package traffic

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// consentRetry paces the calls to an API server that does not answer.
const consentRetry = 5 * time.Second

// consents remembers, by Service, whether all of its pods allow asking. Most are on other nodes.
type consents struct {
	mu        sync.Mutex
	byService map[string]consent
}

type consent struct {
	known, allowed bool
	// askAt is when to list the pods, if that is not known. It is far off while they are being listed.
	askAt time.Time
}

// mayAsk reports whether every pod behind an entrance of the node is known to allow it. It does not block.
func (n *Node) mayAsk(ctx context.Context, entrance Entrance) bool {
	if n.Watcher.options.Asker == nil || entrance.unlisted {
		return false
	}
	if entrance.service != nil {
		return n.serviceAllows(ctx, entrance.service)
	}
	pods, err := n.Pods()
	return err == nil && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !AllowsAsking(pod.Annotations) && kubeproxy.ServesHostPort(pod, entrance.port)
	})
}

func (n *Node) serviceAllows(ctx context.Context, service *kubeproxy.Service) bool {
	if len(service.Selector) == 0 {
		return true
	}
	all, key := &n.consents, service.Key()
	all.mu.Lock()
	defer all.mu.Unlock()
	if c := all.byService[key]; c.known || time.Now().Before(c.askAt) {
		return c.allowed
	}
	if all.byService == nil {
		all.byService = map[string]consent{}
	}
	all.byService[key] = consent{askAt: time.Now().Add(time.Hour)}
	go func() {
		allowed := true
		err := n.EachPod(ctx, service, func(pod *corev1.Pod) bool {
			allowed = AllowsAsking(pod.Annotations)
			return allowed
		})
		all.mu.Lock()
		defer all.mu.Unlock()
		all.byService[key] = consent{known: err == nil, allowed: allowed && err == nil, askAt: time.Now().Add(consentRetry)}
	}()
	return false
}
