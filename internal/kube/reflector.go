package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// reflected adapts a Resource and a Cache to client-go's reflector, as its source and its store.
type reflected[T any] struct {
	*Cache[T]
	resource Resource[T]
	query    Query
}

// runReflector retries sooner than the reflector's own Run, and logs nothing: Items tells callers what is wrong.
func runReflector[T any](ctx context.Context, r *reflected[T]) {
	var silent klog.Logger
	ctx = klog.NewContext(ctx, silent)
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: r.list, WatchFuncWithContext: r.watch}, r)
	reflector := cache.NewReflectorWithOptions(source, new(T), r, cache.ReflectorOptions{Name: r.resource.name, MinWatchTimeout: 10 * time.Minute})
	backoff := step.Backoff{First: 250 * time.Millisecond, Longest: 15 * time.Second}
	for {
		began := time.Now()
		_ = reflector.ListAndWatchWithContext(ctx) // list has kept the error
		if time.Since(began) > time.Minute {
			backoff.Reset()
		}
		if pause := backoff.Next(); !step.Pause(ctx, nil, pause/2+rand.N(pause)) {
			return
		}
	}
}

// IsWatchListSemanticsUnSupported turns streaming lists off. Older API servers refuse them, and they have no deadline.
func (*reflected[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (r *reflected[T]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// The reflector names no version if the server's cache does not reach the last: it lags, or etcd was restored.
	query := r.query
	query.Cached, query.notOlderThan = query.Cached && options.ResourceVersion != "", options.ResourceVersion
	var list internalversion.List
	var err error
	list.ResourceVersion, err = r.resource.each(ctx, query, func(object *T) bool {
		meta(object).SetManagedFields(nil)
		list.Items = append(list.Items, any(object).(runtime.Object))
		return true
	})
	if err != nil {
		r.change(func() { r.err = err })
	}
	return &list, err
}

// watch gives up on a server that does not end the watch when it should.
func (r *reflected[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	seconds := *options.TimeoutSeconds
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+callTimeout)
	stream, err := r.resource.query(r.query).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", options.ResourceVersion).Param("timeoutSeconds", strconv.FormatInt(seconds, 10)).Stream(ctx)
	if err != nil {
		cancel()
		// Not wrapped, so that the reflector lists again after any failure. Only a list notices that etcd was restored.
		return nil, fmt.Errorf("watch the %s: %s", r.resource.name, err.Error())
	}
	return watch.NewStreamWatcher(eventDecoder[T]{json.NewDecoder(stream), stream, cancel}, nil), nil
}

// eventDecoder decodes straight into T. client-go's own needs a scheme with every type registered.
type eventDecoder[T any] struct {
	json   *json.Decoder
	stream io.Closer
	cancel context.CancelFunc
}

func (d eventDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object *T              `json:"object"`
	}
	switch err := d.json.Decode(&event); {
	case errors.Is(err, io.EOF):
		return "", nil, io.EOF
	case err != nil || event.Type == watch.Error || event.Object == nil:
		return watch.Error, &metav1.Status{Status: metav1.StatusFailure, Message: "the watch ended early"}, nil
	}
	return event.Type, any(event.Object).(runtime.Object), nil
}

func (d eventDecoder[T]) Close() {
	d.cancel()
	_ = d.stream.Close()
}

func (r *reflected[T]) Add(object any) error { return r.Update(object) }

func (r *reflected[T]) Update(object any) error {
	r.change(func() { r.keepNewer(object.(*T)) })
	return nil
}

func (r *reflected[T]) Delete(object any) error {
	r.change(func() { delete(r.objects, meta(object.(*T)).GetUID()) })
	return nil
}

func (r *reflected[T]) Replace(objects []any, _ string) error {
	r.change(func() {
		r.objects = make(map[types.UID]*T, len(objects))
		for _, object := range objects {
			r.keepNewer(object.(*T))
		}
	})
	return nil
}

func (*reflected[T]) Resync() error { return nil }
