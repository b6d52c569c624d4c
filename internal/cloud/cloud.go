// Package cloud finds out which cloud the node is on, and starts what that cloud adds to the agent.
// A cloud is a subpackage with a Kind, and one line in the list clouds of package agent. It polls for notices
// with metadata.Trigger, and must write nothing under ObserveOnly. startup.LoadSettings turns its triggers
// off for an agent that only undoes, and one that holds the machine counts towards Deadlines.Held.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Kind describes a cloud.
type Kind struct {
	// Scheme starts the provider ID of its Nodes.
	Scheme string
	// PowerOffLimit fits inside the time after which it cuts the power of a machine that it has asked to stop.
	PowerOffLimit time.Duration
	// ResetsUnhealthy means that its balancers reset the connections of a target that fails its health check.
	ResetsUnhealthy bool
	// Sources are all the triggers that it has.
	Sources []trigger.Source
	// Connect is called once, on a Node with the scheme.
	Connect func(ctx context.Context, env Env, providerID string) (Parts, error)
}

// Env is what a cloud works with.
type Env struct {
	Settings  config.Config
	Client    *kube.Client
	Self      *node.Self
	Namespace string
	Log       *slog.Logger
}

// Parts are what a cloud adds to the agent. Each may be missing.
type Parts struct {
	Providers []lbderegister.Provider
	Triggers  map[trigger.Source]trigger.Trigger
	// Learn runs in the background of an agent that drains, and may write what agents share.
	Learn func(context.Context)
	// Checks, Permissions and the warnings of Misnamed are for the doctor.
	Checks      []doctor.Checker
	Permissions []doctor.Access
	Misnamed    func() []string
}

// Kinds are the clouds that an agent knows.
type Kinds []Kind

func (all Kinds) of(providerID string) Kind {
	for _, kind := range all {
		if strings.HasPrefix(providerID, kind.Scheme+"://") {
			return kind
		}
	}
	return Kind{}
}

// PowerOffLimit is zero for a provider ID of no known cloud.
func (all Kinds) PowerOffLimit(providerID string) time.Duration {
	return all.of(providerID).PowerOffLimit
}

// ResetsUnhealthy is false for a Node of no known cloud.
func (all Kinds) ResetsUnhealthy(node *corev1.Node) bool {
	return all.of(node.Spec.ProviderID).ResetsUnhealthy
}

// Detector starts the cloud that the Node names. A cloud controller can set that name late.
type Detector struct {
	Env
	Kinds Kinds
	// OnPremises are the providers that need no cloud.
	OnPremises []lbderegister.Provider

	found atomic.Pointer[Parts]
	// noNode means that the Node had gone before the agent started.
	noNode  atomic.Bool
	changed step.Signal
}

// Found returns the cloud's parts, which are empty until the Node has been read.
func (d *Detector) Found() Parts { return *cmp.Or(d.found.Load(), &Parts{}) }

// Providers waits until the Node has been read.
func (d *Detector) Providers(ctx context.Context) ([]lbderegister.Provider, error) {
	d.changed.Follow(ctx, func() bool { return d.found.Load() == nil && !d.noNode.Load() })
	if d.found.Load() == nil && (!d.noNode.Load() || len(d.OnPremises) == 0) {
		return nil, errors.New("the cloud is not known, as the Node cannot be read")
	}
	return slices.Concat(d.OnPremises, d.Found().Providers), nil
}

// Run passes the cloud's notices to the inbox until ctx ends. With learn it also runs Parts.Learn.
func (d *Detector) Run(ctx context.Context, inbox trigger.Inbox, learn bool) {
	if _, err := d.Self.Await(ctx); errors.Is(err, node.ErrNoNode) {
		d.noNode.Store(true)
		d.changed.Wake()
	}
	var providerID string
	d.Self.Follow(ctx, func(self *corev1.Node) bool {
		providerID = self.Spec.ProviderID
		d.found.Store(new(d.connect(ctx, providerID)))
		d.changed.Wake()
		return providerID == ""
	})
	if providerID == "" {
		return
	}
	var all sync.WaitGroup
	defer all.Wait()
	found := d.Found()
	for _, t := range found.Triggers {
		all.Go(func() { t.Watch(ctx, inbox) })
	}
	if found.Learn != nil && learn {
		all.Go(func() { found.Learn(ctx) })
	}
	// The journal may hold a notice of a trigger that has been turned off since.
	for _, kind := range d.Kinds {
		for _, source := range kind.Sources {
			if found.Triggers[source] == nil {
				inbox.Withdraw(source)
			}
		}
	}
}

func (d *Detector) connect(ctx context.Context, providerID string) Parts {
	kind := d.Kinds.of(providerID)
	if kind.Connect == nil {
		return Parts{}
	}
	found, err := kind.Connect(ctx, d.Env, providerID)
	if err != nil {
		d.Log.Error("going on without the cloud's notices and balancers", "cause", err)
		return Parts{Checks: []doctor.Checker{doctor.Known(doctor.NoCloud(err))}}
	}
	return found
}
