package outcome

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	storeAttempts = 5
	storeAgain    = 5 * time.Second
	// pruneAtOnce is more than the one record that a drain adds, so they cannot pile up.
	pruneAtOnce = 10
)

// Board is one agent's access to the records. Its methods are safe for concurrent use.
type Board struct {
	leases          kube.Resource[coordinationv1.Lease]
	namespace, node string
	log             *slog.Logger

	own atomic.Pointer[Record]
	// records is nil unless this agent is a reporter.
	records  atomic.Pointer[kube.Cache[coordinationv1.Lease]]
	scrapes  chan struct{}
	stepDown step.Signal
}

// NewBoard makes no call.
func NewBoard(client *kube.Client, namespace, node string, log *slog.Logger) *Board {
	return &Board{leases: client.Leases, namespace: namespace, node: node, log: log, scrapes: make(chan struct{}, 1)}
}

// Post stores this node's record, unless it is old. It calls tried after the first attempt, for a
// caller that holds the machine, and then goes on trying for a few minutes.
func (b *Board) Post(ctx context.Context, record Record, tried func()) error {
	if !record.recent() {
		tried()
		return nil
	}
	for own := b.own.Load(); own == nil || own.Ended.Before(record.Ended); own = b.own.Load() {
		b.own.CompareAndSwap(own, &record)
	}
	err := b.store(ctx, record)
	tried()
	for attempt := 1; err != nil && attempt < storeAttempts && step.Pause(ctx, nil, storeAgain<<attempt); attempt++ {
		err = b.store(ctx, record)
	}
	return err
}

func (b *Board) store(ctx context.Context, record Record) error {
	_, err := b.leases.Create(ctx, b.namespace, record.lease())
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Recent returns this node's last record and, from a reporter, those of all nodes. It makes no call.
func (b *Board) Recent() []Record {
	var recent []Record
	if own := b.own.Load(); own != nil && own.recent() {
		recent = append(recent, *own)
	}
	if records := b.records.Load(); records != nil {
		leases, _ := records.Items() // there are none until the first list
		for _, lease := range leases {
			if record, ok := parse(lease.Annotations[recordKey]); ok && record.recent() && !expired(lease) {
				recent = append(recent, record)
			}
		}
	}
	return recent
}

// Prune deletes the oldest few records, if they have expired. Every drain calls it, as a cluster
// that nobody scrapes has no reporters.
func (b *Board) Prune(ctx context.Context) {
	seen := 0
	err := b.leases.Each(ctx, kube.Query{Namespace: b.namespace, Labels: recordSelector, Few: true}, func(lease *coordinationv1.Lease) bool {
		seen++
		return expired(lease) && b.remove(ctx, lease) && seen < pruneAtOnce
	})
	if err != nil {
		b.log.Debug("old outcomes were not deleted", "cause", err)
	}
}

// remove leaves alone a Lease that has changed since it was read.
func (b *Board) remove(ctx context.Context, lease *coordinationv1.Lease) (gone bool) {
	unchanged := &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}
	err := b.leases.Delete(ctx, b.namespace, lease.Name, metav1.DeleteOptions{Preconditions: unchanged})
	return err == nil || apierrors.IsNotFound(err)
}
