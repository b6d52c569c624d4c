package node

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Pods is the one watch of the pods on this node. It runs only while somebody uses it, so an idle agent has none.
type Pods struct {
	Client *kube.Client
	Node   string

	changed step.Signal
	mu      sync.Mutex
	users   int
	cache   *kube.Cache[corev1.Pod]
	stop    context.CancelFunc
}

// Use returns the pods, and calls changed after each change, until ctx ends.
func (p *Pods) Use(ctx context.Context, changed func()) *kube.Cache[corev1.Pod] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users++; p.users == 1 {
		watch, stop := context.WithCancel(context.WithoutCancel(ctx))
		p.cache, p.stop = p.Client.Pods.Cache(watch, kube.PodsOn(p.Node), p.changed.Wake), stop
	}
	go func() {
		p.changed.Follow(ctx, func() bool { changed(); return true })
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.users--; p.users == 0 {
			p.stop()
			p.cache = nil
		}
	}()
	return p.cache
}
