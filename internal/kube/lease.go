package kube

import (
	"cmp"
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LeaseAPI is what Client.Leases offers.
type LeaseAPI interface {
	Get(ctx context.Context, namespace, name string) (*coordinationv1.Lease, error)
	List(ctx context.Context, q Query) ([]*coordinationv1.Lease, error)
	Create(ctx context.Context, namespace string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error)
	Update(ctx context.Context, namespace, name string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error)
	Delete(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error
}

// LeaseHolder acquires, renews and releases Leases in the name of one node. It is safe for concurrent use.
//
// client-go's leaderelection does not fit: it polls one Lease for ever, where an agent picks one of
// many, and must cost the API server nothing while it needs none.
type LeaseHolder struct {
	API                 LeaseAPI
	Namespace, Identity string
	// Duration is how long a Lease lasts without a renewal.
	Duration time.Duration
	// MaxAge, if set, makes a Lease expired at first sight when its renewTime is older than this.
	// That time is from another node's clock, so MaxAge should allow for skew.
	MaxAge time.Duration

	mu   sync.Mutex
	seen map[string]observation
}

// observation is when a version of a Lease was first seen.
type observation struct {
	version string
	at      time.Time
}

// LostRace reports whether a write failed because somebody else's came first.
func LostRace(err error) bool {
	return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// HolderOf is empty for a Lease that nobody holds.
func HolderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

// Holds is also true of a Lease that an earlier agent on this node acquired.
func (h *LeaseHolder) Holds(lease *coordinationv1.Lease) bool { return HolderOf(lease) == h.Identity }

// Expired reports whether a Lease may be taken over. Unless MaxAge applies, that takes two calls
// which are Duration apart and see the same version.
func (h *LeaseHolder) Expired(lease *coordinationv1.Lease) bool {
	if renewed := lease.Spec.RenewTime; HolderOf(lease) == "" || h.MaxAge > 0 && renewed != nil && time.Since(renewed.Time) > h.MaxAge {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.seen == nil {
		h.seen = map[string]observation{}
	}
	if last, known := h.seen[lease.Name]; !known || last.version != lease.ResourceVersion {
		h.seen[lease.Name] = observation{lease.ResourceVersion, time.Now()}
	}
	return time.Since(h.seen[lease.Name].at) >= h.Duration
}

// Acquire creates a Lease or, given the metadata of one that was read, takes that over unless it has
// changed since. LostRace recognizes the error if another node was quicker.
func (h *LeaseHolder) Acquire(ctx context.Context, meta metav1.ObjectMeta) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{
		HolderIdentity:       &h.Identity,
		LeaseDurationSeconds: new(int32(h.Duration / time.Second)),
		RenewTime:            new(metav1.NowMicro()),
	}}
	if meta.ResourceVersion == "" {
		return h.API.Create(ctx, h.Namespace, lease)
	}
	return h.API.Update(ctx, h.Namespace, meta.Name, lease)
}

// Renew returns the Lease to renew or release next, and false once it is gone or another node has it.
// After any other failure it returns true, and the next renewal tries again.
func (h *LeaseHolder) Renew(ctx context.Context, held *coordinationv1.Lease) (*coordinationv1.Lease, bool) {
	renewed, err := h.Acquire(ctx, held.ObjectMeta)
	if LostRace(err) {
		// The conflict may be with this node's last renewal, if the reply to that was lost.
		current, err := h.API.Get(ctx, h.Namespace, held.Name)
		if err != nil {
			return held, !apierrors.IsNotFound(err)
		}
		if !h.Holds(current) {
			return held, false
		}
		renewed, _ = h.Acquire(ctx, current.ObjectMeta)
	}
	return cmp.Or(renewed, held), true
}

// Release deletes a Lease, unless it has changed since it was read.
func (h *LeaseHolder) Release(ctx context.Context, lease *coordinationv1.Lease) error {
	unchanged := &metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}
	if err := h.API.Delete(ctx, h.Namespace, lease.Name, metav1.DeleteOptions{Preconditions: unchanged}); !LostRace(err) {
		return err
	}
	return nil
}
