package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// ErrNotListed is a mirror's answer until its first list has returned.
var ErrNotListed = errors.New("no answer yet")

// Cache keeps the objects that match a query in memory, by list and watch.
// The objects are shared: callers do not change them.
type Cache[T any] struct {
	resource Resource[T]
	query    Query
	changed  func()

	mu      sync.Mutex
	objects map[types.UID]*T
	err     error
}

// Cache starts a mirror that runs until ctx ends, and calls changed after each change.
func (r Resource[T]) Cache(ctx context.Context, q Query, changed func()) *Cache[T] {
	m := &Cache[T]{resource: r, query: q, changed: changed, err: ErrNotListed}
	go m.run(ctx)
	return m
}

// Items returns the objects by namespace and name. It fails only until the first list succeeds:
// after that, an API server that is away leaves the last known state.
func (m *Cache[T]) Items() ([]*T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects == nil {
		return nil, m.err
	}
	return slices.SortedFunc(maps.Values(m.objects), func(a, b *T) int {
		return cmp.Or(cmp.Compare(meta(a).GetNamespace(), meta(b).GetNamespace()), cmp.Compare(meta(a).GetName(), meta(b).GetName()))
	}), nil
}

// Refresh takes in the reply to a write or a read, so that the caller does not act again on what
// the watch has yet to replace.
func (m *Cache[T]) Refresh(object *T) {
	m.mu.Lock()
	if _, held := m.objects[meta(object).GetUID()]; held {
		m.keepNewer(object)
	}
	m.mu.Unlock()
	m.changed()
}

func meta[T any](object *T) metav1.Object { return any(object).(metav1.Object) }

func (m *Cache[T]) keepNewer(object *T) {
	version := func(o *T) uint64 {
		number, _ := strconv.ParseUint(meta(o).GetResourceVersion(), 10, 64)
		return number
	}
	meta(object).SetManagedFields(nil)
	uid := meta(object).GetUID()
	if held, ok := m.objects[uid]; !ok || version(object) >= version(held) {
		m.objects[uid] = object
	}
}

func (m *Cache[T]) run(ctx context.Context) {
	const firstDelay, longestDelay = 250 * time.Millisecond, 15 * time.Second
	cached := m.query.Cached
	for delay := firstDelay; ; delay = min(2*delay, longestDelay) {
		began := time.Now()
		version, err := m.list(ctx)
		if apierrors.IsTimeout(err) { // the cache does not reach that version: it lags, or etcd was restored
			m.query.Cached = false
		}
		for err == nil {
			m.query.Cached, m.query.notOlderThan = cached, version
			version, err = m.watch(ctx, version)
		}
		m.mu.Lock()
		m.err = err
		m.mu.Unlock()
		m.changed()
		if time.Since(began) > time.Minute {
			delay = firstDelay
		}
		if !step.Pause(ctx, nil, delay/2+rand.N(delay)) {
			return
		}
	}
}

func (m *Cache[T]) list(ctx context.Context) (resourceVersion string, err error) {
	objects := map[types.UID]*T{}
	resourceVersion, err = m.resource.each(ctx, m.query, func(object *T) bool {
		meta(object).SetManagedFields(nil)
		objects[meta(object).GetUID()] = object
		return true
	})
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	m.objects = objects
	m.mu.Unlock()
	m.changed()
	return resourceVersion, nil
}

var errWatchEnded = errors.New("the watch ended early")

// watch returns the version to go on from when the server ends the watch in good order.
func (m *Cache[T]) watch(ctx context.Context, version string) (string, error) {
	began, lifetime := time.Now(), 10*time.Minute+rand.N(10*time.Minute)
	ctx, cancel := context.WithTimeout(ctx, lifetime+callTimeout)
	defer cancel()
	stream, err := m.resource.query(m.query).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", version).Param("timeoutSeconds", strconv.Itoa(int(lifetime.Seconds()))).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Close()

	for decoder := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object *T              `json:"object"`
		}
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF) && time.Since(began) > time.Second:
			return version, nil
		case err != nil || event.Type == watch.Error || event.Object == nil:
			return "", errors.Join(errWatchEnded, err)
		}
		version = meta(event.Object).GetResourceVersion()
		m.query.notOlderThan = version
		if event.Type != watch.Bookmark {
			m.apply(event.Type, event.Object)
		}
	}
}

func (m *Cache[T]) apply(event watch.EventType, object *T) {
	m.mu.Lock()
	if event == watch.Deleted {
		delete(m.objects, meta(object).GetUID())
	} else {
		m.keepNewer(object)
	}
	m.mu.Unlock()
	m.changed()
}
