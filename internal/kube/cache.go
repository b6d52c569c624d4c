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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// ErrNotListed is a Cache's answer until its first list has returned.
var ErrNotListed = errors.New("no answer yet")

// Cache keeps the objects that match a query in memory, by list and watch.
// The objects are shared: callers do not change them.
type Cache[T any] struct{ store store }

// Cache starts one that runs until ctx ends, and calls changed after each change.
func (r Resource[T]) Cache(ctx context.Context, q Query, changed func()) *Cache[T] {
	c := &Cache[T]{store{changed: changed, err: ErrNotListed}}
	s := &source{collection: r.collection, selection: q, store: &c.store, newObject: func() object { return any(new(T)).(object) }}
	go s.run(ctx)
	return c
}

// Items returns the objects by namespace and name. It fails only until the first list succeeds:
// after that, an API server that is away leaves the last known state.
func (c *Cache[T]) Items() (items []*T, err error) {
	objects, err := c.store.sorted()
	for _, o := range objects {
		items = append(items, any(o).(*T))
	}
	return items, err
}

// Refresh takes in the reply to a write or a read, so that the caller does not act again on what
// the watch has yet to replace.
func (c *Cache[T]) Refresh(reply *T) { c.store.refresh(any(reply).(object)) }

// object is a pointer to any of the API's types.
type object interface {
	metav1.Object
	runtime.Object
}

// store is the reflector's cache.ReflectorStore. Unlike client-go's, it never replaces an object by
// an older version, which is what makes Refresh safe.
type store struct {
	changed func()

	mu      sync.Mutex
	objects map[types.UID]object // nil until the first list
	err     error
}

func (s *store) sorted() ([]object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects == nil {
		return nil, s.err
	}
	return slices.SortedFunc(maps.Values(s.objects), func(a, b object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	}), nil
}

func (s *store) change(edit func()) {
	s.mu.Lock()
	edit()
	s.mu.Unlock()
	s.changed()
}

func (s *store) keepNewer(o object) {
	version := func(o object) uint64 {
		number, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
		return number
	}
	o.SetManagedFields(nil)
	if held, ok := s.objects[o.GetUID()]; !ok || version(o) >= version(held) {
		s.objects[o.GetUID()] = o
	}
}

func (s *store) refresh(o object) {
	s.change(func() {
		if _, held := s.objects[o.GetUID()]; held {
			s.keepNewer(o)
		}
	})
}

func (s *store) Add(o any) error { return s.Update(o) }

func (s *store) Update(o any) error {
	s.change(func() { s.keepNewer(o.(object)) })
	return nil
}

func (s *store) Delete(o any) error {
	s.change(func() { delete(s.objects, o.(object).GetUID()) })
	return nil
}

func (s *store) Replace(objects []any, _ string) error {
	s.change(func() {
		s.objects = make(map[types.UID]object, len(objects))
		for _, o := range objects {
			s.keepNewer(o.(object))
		}
	})
	return nil
}

func (*store) Resync() error { return nil }
