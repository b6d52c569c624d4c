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
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// source lists and watches for client-go's reflector, which fills the store.
type source struct {
	collection
	selection Query
	newObject func() object
	store     *store
}

// run retries sooner than the reflector's own Run, and logs nothing: Items tells callers what is wrong.
func (s *source) run(ctx context.Context) {
	var silent klog.Logger
	ctx = klog.NewContext(ctx, silent)
	listWatch := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: s.list, WatchFuncWithContext: s.watch}, s)
	reflector := cache.NewReflectorWithOptions(listWatch, s.newObject(), s.store, cache.ReflectorOptions{Name: s.name, MinWatchTimeout: 10 * time.Minute})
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
func (*source) IsWatchListSemanticsUnSupported() bool { return true }

func (s *source) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// The reflector names no version if the server's cache does not reach the last: it lags, or etcd was restored.
	query := s.selection
	query.Cached, query.notOlderThan = query.Cached && options.ResourceVersion != "", options.ResourceVersion
	var list internalversion.List
	var err error
	list.ResourceVersion, err = s.each(ctx, query, func(decoder *json.Decoder) (bool, error) {
		item := s.newObject()
		err := decoder.Decode(item)
		item.SetManagedFields(nil)
		list.Items = append(list.Items, item)
		return err == nil, err
	})
	if err != nil {
		s.store.change(func() { s.store.err = err })
	}
	return &list, err
}

// watch gives up on a server that does not end the watch when it should.
func (s *source) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	seconds := *options.TimeoutSeconds
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+callTimeout)
	stream, err := s.query(s.selection).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", options.ResourceVersion).Param("timeoutSeconds", strconv.FormatInt(seconds, 10)).Stream(ctx)
	if err != nil {
		cancel()
		// Not wrapped, so that the reflector lists again after any failure. Only a list notices that etcd was restored.
		return nil, fmt.Errorf("watch the %s: %s", s.name, err.Error())
	}
	return watch.NewStreamWatcher(eventDecoder{json.NewDecoder(stream), s.newObject, stream, cancel}, nil), nil
}

// eventDecoder decodes straight into the object's type. client-go's own needs a scheme with every type registered.
type eventDecoder struct {
	json      *json.Decoder
	newObject func() object
	stream    io.Closer
	cancel    context.CancelFunc
}

// Decode reports a broken stream as an error event, after which the reflector lists again.
func (d eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	event := watch.Event{Object: d.newObject()}
	err := d.json.Decode(&event)
	if errors.Is(err, io.EOF) {
		return "", nil, io.EOF
	}
	if err != nil || event.Type == watch.Error || event.Type == "" || event.Object == nil {
		event = watch.Event{Type: watch.Error, Object: &metav1.Status{Status: metav1.StatusFailure, Message: "the watch ended early"}}
	}
	return event.Type, event.Object, nil
}

func (d eventDecoder) Close() {
	d.cancel()
	_ = d.stream.Close()
}
