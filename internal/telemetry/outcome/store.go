package outcome

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	storeAttempts = 5
	// pruneAtOnce is more than the one record that a drain adds, so they cannot pile up.
	pruneAtOnce = 10
)

// Store is one agent's access to the records. Its methods are safe for concurrent use.
type Store struct {
	leases kube.Resource[coordinationv1.Lease]
	holder *kube.LeaseHolder
	log    *slog.Logger

	own atomic.Pointer[Record]
	// records is nil unless this agent is a reporter.
	records  atomic.Pointer[kube.Cache[coordinationv1.Lease]]
	scrapes  chan struct{}
	stepDown step.Signal
}

// NewStore makes no call.
func NewStore(client *kube.Client, namespace, node string, log *slog.Logger) *Store {
	holder := &kube.LeaseHolder{API: client.Leases, Namespace: namespace, Identity: node, Duration: leaseDuration, MaxAge: leaseDuration}
	return &Store{leases: client.Leases, holder: holder, log: log, scrapes: make(chan struct{}, 1)}
}

// Save stores this node's record, unless it is old. It calls tried after the first attempt, for a
// caller that holds the machine, and then goes on trying for a few minutes.
func (s *Store) Save(ctx context.Context, record Record, tried func()) error {
	if !record.recent() {
		tried()
		return nil
	}
	for own := s.own.Load(); own == nil || own.Ended.Before(record.Ended); own = s.own.Load() {
		s.own.CompareAndSwap(own, &record)
	}
	err := s.create(ctx, record)
	tried()
	backoff := step.Backoff{First: 10 * time.Second, Longest: 80 * time.Second}
	for attempt := 1; err != nil && attempt < storeAttempts && backoff.Wait(ctx); attempt++ {
		err = s.create(ctx, record)
	}
	return err
}

func (s *Store) create(ctx context.Context, record Record) error {
	_, err := s.leases.Create(ctx, s.holder.Namespace, record.lease())
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Recent returns this node's last record and, from a reporter, those of all nodes. It makes no call.
func (s *Store) Recent() []Record {
	var recent []Record
	if own := s.own.Load(); own != nil && own.recent() {
		recent = append(recent, *own)
	}
	if records := s.records.Load(); records != nil {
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
func (s *Store) Prune(ctx context.Context) {
	seen := 0
	err := s.leases.Each(ctx, kube.Query{Namespace: s.holder.Namespace, Labels: recordSelector, Few: true}, func(lease *coordinationv1.Lease) bool {
		seen++
		return expired(lease) && s.holder.Release(ctx, lease) == nil && seen < pruneAtOnce
	})
	if err != nil {
		s.log.Debug("old outcomes were not deleted", "cause", err)
	}
}
