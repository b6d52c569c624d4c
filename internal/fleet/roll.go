package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Roll reboots nodes in turn. Call Plan, and then Run.
type Roll struct {
	Client *kube.Client
	Ask    func(ctx context.Context, node string, question control.Question) (control.Answer, error)
	// Namespace is the agents', and Identity says to a second roll where this one runs.
	Namespace, Identity string
	Selection           Selection
	// Restart forgets which nodes an earlier roll has done.
	Restart       bool
	MaxOut        int
	ReturnTimeout time.Duration
	// Changed is called when a node's phase, message or time changes, one call at a time.
	Changed func(Progress, Member)

	leases  *kube.LeaseHolder
	earlier *coordinationv1.Lease
	id      string

	mu       sync.Mutex
	progress Progress
}

// A Stop is the error of a node that did not drain cleanly or come back. Its text says what to do.
type Stop struct{ Node, Text string }

func (s Stop) Error() string { return "stopped at " + s.Node + ": " + s.Text }

func (r *Roll) snapshot() Progress {
	p := r.progress
	p.Nodes = slices.Clone(p.Nodes)
	return p
}

// Run takes one zone at a time. After a Stop it begins no other node, and follows those that are out to their end.
func (r *Roll) Run(ctx context.Context) (Progress, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unlock, err := r.lock(ctx, cancel)
	if err != nil {
		return r.snapshot(), err
	}
	for group := range groups(r.progress.Nodes) {
		if err = r.runGroup(ctx, group); err != nil {
			break
		}
	}
	if unlock(err == nil); err != nil {
		return r.snapshot(), cmp.Or(context.Cause(ctx), err)
	}
	r.removeMarks(ctx)
	return r.snapshot(), nil
}

func (r *Roll) runGroup(ctx context.Context, group []Member) error {
	var all errgroup.Group
	var stopped atomic.Bool
	all.SetLimit(r.progress.widthOf(group[0]))
	for i := range group {
		if m := &group[i]; m.Phase == Pending {
			all.Go(func() error {
				if stopped.Load() || ctx.Err() != nil {
					return ctx.Err()
				}
				err := (&reboot{Roll: r, member: m, began: time.Now()}).run(ctx)
				if stop, ok := errors.AsType[Stop](err); ok {
					r.update(m, func() { m.Phase, m.Message = Stopped, stop.Text })
				}
				stopped.CompareAndSwap(false, err != nil)
				return err
			})
		}
	}
	return all.Wait()
}

func (r *Roll) update(m *Member, change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := *m
	if change(); before != *m {
		r.Changed(r.progress, *m)
	}
}

// removeMarks leaves errors be, as the mark of a roll that has finished means nothing.
func (r *Roll) removeMarks(ctx context.Context) {
	for _, m := range r.progress.Nodes {
		if m.Phase == Done || m.Message == released {
			_ = r.annotate(ctx, m.Node, map[string]*string{api.RollAnnotation: nil})
		}
	}
}

func (r *Roll) annotate(ctx context.Context, name string, changes map[string]*string) error {
	_, err := r.Client.Nodes.Patch(ctx, "", name, kube.Patch{Metadata: kube.MetadataPatch{Annotations: changes}})
	return err
}
