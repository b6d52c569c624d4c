package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// platform is what a cloud or a balancer adds to the agent.
type platform struct {
	providers []lbderegister.Provider
	triggers  []trigger.Trigger
	// sources are those that the triggers answer for.
	sources []trigger.Source
	// learn runs in the background until its ctx ends.
	learn func(context.Context)
	// checks are the doctor's.
	checks []doctor.Checker
}

// clouds each return nothing for a Node that is not theirs, and call nothing to find that out.
var clouds = []func(*agent, context.Context, *corev1.Node) (platform, error){
	(*agent).onAWS,
	(*agent).onGCP,
}

var cloudSources = []trigger.Source{
	trigger.LifecycleHook, trigger.Spot, trigger.ScheduledEvent, trigger.Rebalance, trigger.Preemption, trigger.Maintenance,
}

// providerList holds the providers, which are known only once the Node has been read.
type providerList struct {
	all    atomic.Pointer[[]lbderegister.Provider]
	checks atomic.Pointer[[]doctor.Checker]
	// noNode means that the Node had gone before the agent started.
	noNode  atomic.Bool
	changed step.Signal
}

func (l *providerList) set(providers []lbderegister.Provider) {
	l.all.Store(&providers)
	l.changed.Wake()
}

func (l *providerList) get(ctx context.Context) ([]lbderegister.Provider, error) {
	if changed := l.changed.Next(); l.all.Load() == nil && !l.noNode.Load() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	if all := l.all.Load(); all != nil {
		return *all, nil
	}
	return nil, errors.New("the cloud is not known, as the Node cannot be read")
}

// watchCloud starts the cloud that the Node names. A cloud controller can set that name late.
func (a *agent) watchCloud(ctx context.Context, inbox trigger.Inbox) {
	var background sync.WaitGroup
	defer background.Wait()
	providers := a.haproxyProviders()
	if _, err := a.self.Await(ctx); errors.Is(err, node.ErrNoNode) {
		a.providers.noNode.Store(true)
		if a.providers.checks.Store(new([]doctor.Checker)); len(providers) > 0 {
			a.providers.set(providers)
		}
		a.providers.changed.Wake()
	}
	a.self.Follow(ctx, func(self *corev1.Node) bool {
		var watched []trigger.Source
		var checks []doctor.Checker
		for _, cloud := range clouds {
			found, err := cloud(a, ctx, self)
			if err != nil {
				a.Log.Error("going on without the cloud's notices and balancers", "cause", err)
				found.checks = []doctor.Checker{doctor.Known(doctor.NoCloud(err))}
			}
			checks = append(checks, found.checks...)
			providers, watched = append(providers, found.providers...), append(watched, found.sources...)
			for _, trigger := range found.triggers {
				background.Go(func() { trigger.Watch(ctx, inbox) })
			}
			if found.learn != nil && !a.Source.UndoOnly {
				background.Go(func() { found.learn(ctx) })
			}
		}
		a.providers.checks.Store(&checks)
		a.providers.set(providers)
		if self.Spec.ProviderID == "" {
			return true
		}
		// The journal may hold a notice of a trigger that has been turned off since.
		for _, source := range cloudSources {
			if !slices.Contains(watched, source) {
				inbox.Withdraw(source)
			}
		}
		return false
	})
}
