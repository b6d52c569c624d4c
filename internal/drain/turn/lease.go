package turn

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	namePrefix       = "nodeagent-turn-"
	controlPlaneTurn = namePrefix + "control-plane"
	turnLabel        = "nodeagent/turn"

	// lasts leaves room for an agent to be restarted.
	lasts      = 20 * time.Second
	renewEvery = 5 * time.Second
	// skew is how far two nodes' clocks may be apart without a turn being taken early.
	skew = 5 * time.Minute
)

// lost reports that somebody else's write came first.
func lost(err error) bool {
	return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

// sighting is when a Lease was first seen as it is now.
type sighting struct {
	version string
	at      time.Time
}

// expired goes by this node's own watch on the Lease, and trusts its time only when that is long past.
func (q *queue) expired(lease *coordinationv1.Lease) bool {
	if holderOf(lease) == "" || lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > lasts+skew {
		return true
	}
	if q.seen == nil {
		q.seen = map[string]sighting{}
	}
	if q.seen[lease.Name].version != lease.ResourceVersion {
		q.seen[lease.Name] = sighting{lease.ResourceVersion, time.Now()}
	}
	return time.Since(q.seen[lease.Name].at) >= lasts
}

func (t *Taker) spec() coordinationv1.LeaseSpec {
	return coordinationv1.LeaseSpec{
		HolderIdentity:       &t.options.Node,
		LeaseDurationSeconds: new(int32(lasts / time.Second)),
		RenewTime:            new(metav1.NowMicro()),
	}
}

func (t *Taker) create(ctx context.Context, name string) error {
	labels := map[string]string{turnLabel: "", "app.kubernetes.io/name": "nodeagent"}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: t.spec()}
	return t.hold(t.options.Leases.Create(ctx, t.options.Namespace, lease))
}

func (t *Taker) update(ctx context.Context, seen *coordinationv1.Lease) error {
	lease := &coordinationv1.Lease{ObjectMeta: seen.ObjectMeta, Spec: t.spec()}
	return t.hold(t.options.Leases.Update(ctx, lease.Namespace, lease.Name, lease))
}

func (t *Taker) hold(lease *coordinationv1.Lease, err error) error {
	if err != nil {
		return err
	}
	if t.held == nil {
		var ctx context.Context
		ctx, t.stopRenewing = context.WithCancel(t.ctx)
		go t.keepRenewing(ctx)
	}
	t.held = lease
	return nil
}

// keepRenewing stops if another node has taken the turn over. This one's drain goes on regardless.
func (t *Taker) keepRenewing(ctx context.Context) {
	for ours := true; ours && step.Pause(ctx, nil, renewEvery) && t.busy.Acquire(ctx, 1) == nil; t.busy.Release(1) {
		ours = ctx.Err() == nil && t.renew(ctx)
	}
}

func (t *Taker) renew(ctx context.Context) (ours bool) {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	if err := t.update(ctx, t.held); !lost(err) {
		return true
	}
	// The last renewal may have landed with its reply lost.
	lease, err := t.options.Leases.Get(ctx, t.held.Namespace, t.held.Name)
	if err != nil || holderOf(lease) != t.options.Node {
		return err != nil && !lost(err)
	}
	_ = t.update(ctx, lease) // the next renewal tries again
	return true
}
