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
			_ = m.leases.Release(ctx, lease) // one that stays expires, and the next agent that needs it deletes it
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
		lease, err := m.leases.Acquire(held, metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{"nodeagent/for": key},
			Labels: map[string]string{"app.kubernetes.io/name": "nodeagent", "app.kubernetes.io/component": "disruption"},
		})
		switch {
		case err == nil:
			leases = append(leases, lease)
			continue
		case isRefusal(err):
			m.Notes.Add("another node may take the same disruption, as no Lease can be taken: " + err.Error())
			continue
		case apierrors.IsAlreadyExists(err):
			// One in this node's name is left from an earlier agent, or from an answer that was lost.
			if lease, err = m.Client.Leases.Get(held, m.Namespace, name); err == nil && (m.leases.Holds(lease) || m.leases.Expired(lease)) {
				_ = m.leases.Release(held, lease) // the next attempt sees whether it has gone
			}
		}
		unlock()
		return nil, nil, unlessGone(err)
	}
	return held, unlock, nil
}
