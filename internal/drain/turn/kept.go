package turn

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// keptAnnotation says when a turn's node should be back. Such a Lease does not run out.
	keptAnnotation = "nodeagent/kept"
	longestReboot  = 15 * time.Minute
)

func isKept(lease *coordinationv1.Lease) bool {
	// An agent that knows nothing of kept turns takes the Lease with its annotation and owner.
	return metav1.HasAnnotation(lease.ObjectMeta, keptAnnotation) && len(lease.OwnerReferences) == 1 && lease.OwnerReferences[0].Name == kube.HolderOf(lease)
}

// isOverdue is true of a worker that is powered off, or has been down for longer than a reboot takes.
func isOverdue(lease *coordinationv1.Lease) bool {
	due, err := time.Parse(time.RFC3339, lease.Annotations[keptAnnotation])
	return err == nil && isKept(lease) && lease.Name != controlPlaneTurn && step.Passed(due)
}

func countOverdue(list []*coordinationv1.Lease) (count int) {
	for _, lease := range list {
		if isOverdue(lease) {
			count++
		}
	}
	return count
}

func keptByWorkers(list []*coordinationv1.Lease) (holders []string) {
	for _, lease := range list {
		if isKept(lease) && lease.Name != controlPlaneTurn {
			holders = append(holders, holderOf(lease))
		}
	}
	return holders
}

// holderOf also says how to get a turn from a node that does not come back.
func holderOf(lease *coordinationv1.Lease) string {
	if isKept(lease) {
		return fmt.Sprintf("%[1]s, which went down and is not back (`nodeagent release %[1]s` frees its turn)", kube.HolderOf(lease))
	}
	return kube.HolderOf(lease)
}

// Keep holds on to the turn, if this node has one, until it is back. The Lease goes with the Node.
func (t *Taker) Keep(ctx context.Context, backSoon bool) {
	if t.busy.Acquire(ctx, 1) != nil {
		return
	}
	defer t.busy.Release(1)
	held := t.held
	t.held, t.queue = nil, queue{}
	if held == nil {
		return
	}
	t.stopRenewing()
	self, err := t.options.Self()
	if err == nil {
		// First, or the node might never learn that it has a turn to give back.
		t.options.Journal.Update(func(r *journal.Record) { r.Turn = held.Name })
		due := time.Now().Add(-skew)
		if backSoon {
			due = time.Now().Add(longestReboot)
		}
		metav1.SetMetaDataAnnotation(&held.ObjectMeta, keptAnnotation, due.UTC().Format(time.RFC3339))
		held.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: self.Name, UID: self.UID}}
		_, err = t.leases.Acquire(ctx, held.ObjectMeta)
	}
	if err != nil {
		t.options.Log.Info("the next node does not wait for this one to be back", "cause", err)
	}
}

// resumeKept takes up a turn that an earlier drain has kept, as one that runs out again.
func (t *Taker) resumeKept(ctx context.Context) (resumed bool, err error) {
	lease, err := t.kept(ctx)
	if lease == nil {
		return false, err
	}
	delete(lease.Annotations, keptAnnotation)
	lease.OwnerReferences = nil
	err = t.acquire(ctx, lease.ObjectMeta)
	return err == nil, err
}

func (t *Taker) kept(ctx context.Context) (*coordinationv1.Lease, error) {
	name := t.options.Journal.Record().Turn
	if name == "" {
		return nil, nil
	}
	lease, err := t.options.Leases.Get(ctx, t.options.Namespace, name)
	gone := apierrors.IsNotFound(err)
	if err != nil && !gone {
		return nil, err
	}
	if gone || !isKept(lease) || !t.leases.Holds(lease) {
		t.options.Journal.Update(func(r *journal.Record) { r.Turn = "" })
		return nil, nil
	}
	return lease, nil
}

// GiveBack is for a node that is back. It makes no call unless that has kept a turn.
func (t *Taker) GiveBack(ctx context.Context) error {
	lease, err := t.kept(ctx)
	if lease == nil {
		return err
	}
	if err := t.leases.Release(ctx, lease); err != nil {
		return err
	}
	t.options.Journal.Update(func(r *journal.Record) { r.Turn = "" })
	return nil
}

// FindKept is for an agent that starts with no journal, as on a machine that was installed afresh.
func (t *Taker) FindKept(ctx context.Context) error {
	all, err := Kept(ctx, t.options.Leases, t.options.Namespace)
	if lease := all[t.options.Node]; lease != nil {
		t.options.Journal.Update(func(r *journal.Record) { r.Turn, r.Recovering = lease.Name, true })
	}
	return err
}

// Kept returns the turns of the nodes that are down, by node. An empty namespace means all.
func Kept(ctx context.Context, leases kube.LeaseAPI, namespace string) (map[string]*coordinationv1.Lease, error) {
	all, err := leases.List(ctx, kube.Query{Namespace: namespace, Labels: turnLabel, Cached: true})
	byNode := map[string]*coordinationv1.Lease{}
	for _, lease := range all {
		if isKept(lease) {
			byNode[kube.HolderOf(lease)] = lease
		}
	}
	return byNode, err
}
