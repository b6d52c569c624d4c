package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// leaseName lets one roll run at a time. It outlasts one that stops, and says which that was.
	leaseName           = "nodeagent-roll"
	selectionAnnotation = "nodeagent/selection"

	leaseDuration, renewEvery = 15 * time.Second, 3 * time.Second
	// resumeWithin keeps next week's roll from skipping the nodes that an abandoned one has done.
	resumeWithin = 24 * time.Hour
)

var errLockLost = errors.New("another roll has taken over")

// findEarlier returns the Lease of a roll that has stopped, or nil. It refuses while one runs.
func (r *Roll) findEarlier(ctx context.Context) (*coordinationv1.Lease, error) {
	for first := ""; ; {
		lease, err := r.Client.Leases.Get(ctx, r.Namespace, leaseName)
		switch {
		case apierrors.IsNotFound(err):
			return nil, nil
		case err != nil:
			return nil, fmt.Errorf("read the Lease %s/%s: %w", r.Namespace, leaseName, err)
		case r.leases.Expired(lease):
			return lease, nil
		case first != "" && first != lease.ResourceVersion:
			return nil, fmt.Errorf("a roll is running already, from %s: wait for it, or stop it there", kube.HolderOf(lease))
		}
		if first = lease.ResourceVersion; !step.Pause(ctx, nil, renewEvery/6) {
			return nil, ctx.Err()
		}
	}
}

// idAfter goes on with an earlier roll of the same nodes.
func (r *Roll) idAfter(earlier *coordinationv1.Lease) (id string, resumed bool) {
	if earlier == nil || r.Restart || earlier.Annotations[selectionAnnotation] != r.Selection.fingerprint() ||
		earlier.Spec.RenewTime == nil || time.Since(earlier.Spec.RenewTime.Time) > resumeWithin {
		return control.NewID(), false
	}
	return earlier.Annotations[api.RollAnnotation], true
}

// confirmLock is for a roll that has slept or lost its network, and would notice a takeover only at its next renewal.
func (r *Roll) confirmLock(ctx context.Context) error {
	lease, err := r.Client.Leases.Get(ctx, r.Namespace, leaseName)
	if apierrors.IsNotFound(err) || err == nil && !r.leases.Holds(lease) {
		return errLockLost
	}
	return err
}

// lock calls lost if another roll takes the Lease. unlock deletes that only after a finished roll.
func (r *Roll) lock(ctx context.Context, lost func(error)) (unlock func(finished bool), err error) {
	meta := metav1.ObjectMeta{Name: leaseName, Labels: map[string]string{"app.kubernetes.io/name": "nodeagent"}}
	if r.earlier != nil {
		meta = r.earlier.ObjectMeta
	}
	meta.Annotations = map[string]string{api.RollAnnotation: r.id, selectionAnnotation: r.Selection.fingerprint()}
	held, err := r.leases.Acquire(ctx, meta)
	if kube.LostRace(err) {
		return nil, errors.New("another roll has begun meanwhile")
	} else if err != nil {
		return nil, fmt.Errorf("take the Lease %s/%s: %w", r.Namespace, leaseName, err)
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	ctx = context.WithoutCancel(ctx)
	ours := true
	go func() {
		defer close(stopped)
		for tick := time.Tick(renewEvery); ours; {
			select {
			case <-stop:
				return
			case <-tick:
				held, ours = r.leases.Renew(ctx, held)
			}
		}
		lost(errLockLost)
	}()
	return func(finished bool) {
		close(stop)
		<-stopped
		// If either call fails, the Lease runs out.
		if ours && finished {
			_ = r.leases.Release(ctx, held)
		} else if ours {
			held.Spec.HolderIdentity = nil
			_, _ = r.Client.Leases.Update(ctx, r.Namespace, leaseName, held)
		}
	}, nil
}
