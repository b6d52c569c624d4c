package pods

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// lockFor bounds what is done under a lock. One that lasts for staleAfter has lost its holder.
	lockFor, staleAfter = 15 * time.Second, 20 * time.Second
	unlockWithin        = 5 * time.Second
)

// lock takes a Lease for each key, or none: unlock is nil if another agent has one. The context ends
// before anybody may take them over.
func (m *Mover) lock(ctx context.Context, keys []string) (held context.Context, unlock func(), err error) {
	held, cancel := context.WithTimeout(ctx, lockFor)
	var leases []*coordinationv1.Lease
	var names []string
	unlock = func() {
		cancel()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockWithin)
		defer cancel()
		for _, lease := range leases {
			m.dropLease(ctx, lease)
		}
		for _, name := range names {
			m.locked.Delete(name)
		}
	}
	for _, key := range slices.Sorted(slices.Values(keys)) {
		name := fmt.Sprintf("nodeagent-disruption-%.10x", sha256.Sum256([]byte(key)))
		if _, busy := m.locked.LoadOrStore(name, true); busy {
			unlock()
			return nil, nil, nil
		}
		names = append(names, name)
		lease, err := m.Client.Leases.Create(held, m.Namespace, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Annotations: map[string]string{"nodeagent/for": key},
				Labels: map[string]string{"app.kubernetes.io/name": "nodeagent", "app.kubernetes.io/component": "disruption"},
			},
			Spec: coordinationv1.LeaseSpec{HolderIdentity: &m.Node},
		})
		switch {
		case err == nil:
			leases = append(leases, lease)
			continue
		case isRefusal(err):
			m.Notes.Add("another node may take the same disruption, as no Lease can be taken: " + err.Error())
			continue
		case apierrors.IsAlreadyExists(err):
			if lease, err = m.Client.Leases.Get(held, m.Namespace, name); err == nil && m.isStale(lease) {
				m.dropLease(held, lease)
			}
		}
		unlock()
		return nil, nil, unlessGone(err)
	}
	return held, unlock, nil
}

// isStale knows that a Lease of this node's is left from an earlier agent, or from an answer that was lost.
func (m *Mover) isStale(lease *coordinationv1.Lease) bool {
	holder := lease.Spec.HolderIdentity
	seenAt, _ := m.leaseSeenAt.LoadOrStore(lease.UID, time.Now())
	return holder != nil && *holder == m.Node || time.Since(seenAt.(time.Time)) > staleAfter
}

func (m *Mover) dropLease(ctx context.Context, lease *coordinationv1.Lease) {
	// One that stays goes stale, and the next agent that needs it deletes it.
	_ = m.Client.Leases.Delete(ctx, m.Namespace, lease.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(lease.UID))})
}
