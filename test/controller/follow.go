// Package controller stands in for the cloud controllers that keep balancers in step with a cluster.
// They act late, and put back what someone else took out. Each runs until the test ends.
package controller

import (
	"context"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// follower applies changes to a wanted set of targets in order, each one lag late.
type follower[T comparable] struct {
	lag, resync time.Duration
	add, remove func(T)
	wanted      func() map[T]bool

	t       testing.TB
	ctx     context.Context
	running sync.WaitGroup
	changed chan struct{}
	applied map[T]bool
}

type sighting[T comparable] struct {
	due     time.Time
	targets map[T]bool
}

func newFollower[T comparable](t testing.TB, lag, resync time.Duration, add, remove func(T)) *follower[T] {
	ctx, cancel := context.WithCancel(context.Background())
	f := &follower[T]{lag: lag, resync: resync, add: add, remove: remove, t: t, ctx: ctx, changed: make(chan struct{}, 1)}
	t.Cleanup(func() {
		cancel()
		f.running.Wait()
	})
	return f
}

// watch keeps a cache of some objects, and wakes the follower when one changes.
func (f *follower[T]) watch(client kubernetes.Interface, kind runtime.Object, source *cache.ListWatch) cache.Store {
	f.t.Helper()
	wake := func(any) {
		select {
		case f.changed <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(source, client),
		ObjectType:    kind,
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, o any) { wake(o) }},
	})
	f.running.Go(func() { informer.RunWithContext(f.ctx) })
	ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
	defer cancel()
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		f.t.Fatalf("controller: could not list %T within a minute", kind)
	}
	return store
}

// start adds what is wanted now, with no lag, and follows from there.
func (f *follower[T]) start(wanted func() map[T]bool) {
	f.wanted = wanted
	f.apply(wanted())
	f.running.Go(f.run)
}

func (f *follower[T]) run() {
	var queue []sighting[T]
	resync := time.Tick(f.resync) // nil, so never, for 0
	for {
		var due <-chan time.Time
		if len(queue) > 0 {
			due = time.After(time.Until(queue[0].due))
		}
		select {
		case <-f.ctx.Done():
			return
		case <-f.changed:
			queue = append(queue, sighting[T]{time.Now().Add(f.lag), f.wanted()})
		case <-due:
			f.apply(queue[0].targets)
			queue = queue[1:]
		case <-resync:
			for target := range f.wanted() {
				if f.applied[target] {
					f.add(target)
				}
			}
		}
	}
}

func (f *follower[T]) apply(targets map[T]bool) {
	for target := range f.applied {
		if !targets[target] {
			f.remove(target)
		}
	}
	for target := range targets {
		if !f.applied[target] {
			f.add(target)
		}
	}
	f.applied = targets
}
