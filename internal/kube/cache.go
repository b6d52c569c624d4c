package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ErrNotListed is a Cache's answer until its first list has returned.
var ErrNotListed = errors.New("no answer yet")

// Cache keeps the objects that match a query in memory, by list and watch.
// The objects are shared: callers do not change them.
type Cache[T any] struct {
	changed func()

	mu      sync.Mutex
	objects map[types.UID]*T
	err     error
}

// Cache starts one that runs until ctx ends, and calls changed after each change.
func (r Resource[T]) Cache(ctx context.Context, q Query, changed func()) *Cache[T] {
	c := &Cache[T]{changed: changed, err: ErrNotListed}
	go runReflector(ctx, &reflected[T]{c, r, q})
	return c
}

// Items returns the objects by namespace and name. It fails only until the first list succeeds:
// after that, an API server that is away leaves the last known state.
func (c *Cache[T]) Items() ([]*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects == nil {
		return nil, c.err
	}
	return slices.SortedFunc(maps.Values(c.objects), func(a, b *T) int {
		return cmp.Or(cmp.Compare(meta(a).GetNamespace(), meta(b).GetNamespace()), cmp.Compare(meta(a).GetName(), meta(b).GetName()))
	}), nil
}

// Refresh takes in the reply to a write or a read, so that the caller does not act again on what
// the watch has yet to replace.
func (c *Cache[T]) Refresh(object *T) {
	c.change(func() {
		if _, held := c.objects[meta(object).GetUID()]; held {
			c.keepNewer(object)
		}
	})
}

func (c *Cache[T]) change(edit func()) {
	c.mu.Lock()
	edit()
	c.mu.Unlock()
	c.changed()
}

func meta[T any](object *T) metav1.Object { return any(object).(metav1.Object) }

func (c *Cache[T]) keepNewer(object *T) {
	version := func(o *T) uint64 {
		number, _ := strconv.ParseUint(meta(o).GetResourceVersion(), 10, 64)
		return number
	}
	meta(object).SetManagedFields(nil)
	uid := meta(object).GetUID()
	if held, ok := c.objects[uid]; !ok || version(object) >= version(held) {
		c.objects[uid] = object
	}
}
