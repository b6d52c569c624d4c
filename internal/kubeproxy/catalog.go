package kubeproxy

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Services is every Service in the cluster.
type Services []*Service

// ListServices reads the Services of one namespace, or of all if it is empty.
func ListServices(ctx context.Context, client *kube.Client, namespace string) (Services, error) {
	var all Services
	err := client.Services.Each(ctx, kube.Query{Namespace: namespace, Cached: true}, func(service *corev1.Service) bool {
		all = append(all, Summarize(service))
		return true
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Selecting returns the Services that send to a pod with these labels.
func (all Services) Selecting(namespace string, labels map[string]string) []*Service {
	var selecting []*Service
	for _, service := range all {
		if service.Namespace == namespace && service.Selects(labels) {
			selecting = append(selecting, service)
		}
	}
	return selecting
}

// OnMetalLB names those whose address MetalLB has given out.
func (all Services) OnMetalLB() (names []string) {
	for _, service := range all {
		if service.OnMetalLB {
			names = append(names, service.Key())
		}
	}
	return names
}

// Catalog lists the Services once for a drain, when first asked, and tries until it has them.
type Catalog struct {
	start func()

	mu       sync.Mutex
	services Services
	err      error
}

// NewCatalog makes no call yet. It calls changed after each attempt.
func NewCatalog(ctx context.Context, client *kube.Client, changed func()) *Catalog {
	c := &Catalog{err: kube.ErrNotListed}
	c.start = sync.OnceFunc(func() { go c.list(ctx, client, changed) })
	return c
}

func (c *Catalog) list(ctx context.Context, client *kube.Client, changed func()) {
	for {
		services, err := ListServices(ctx, client, "")
		c.mu.Lock()
		c.services, c.err = services, err
		c.mu.Unlock()
		changed()
		if err == nil || !step.Pause(ctx, nil, 2*time.Second) {
			return
		}
	}
}

// Services returns the list, or why there is none yet. It does not block.
func (c *Catalog) Services() (Services, error) {
	c.start()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.services, c.err
}
