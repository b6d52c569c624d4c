package outcome

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// reporters is how many agents report. If all did, a roll of the cluster would cost its size squared.
	reporters = 3
	// Each reporter holds a Lease.
	renewEvery, leaseDuration = 3 * time.Minute, 7 * time.Minute
	// lookEvery is how often, on average, each other agent looks for a free Lease.
	lookEvery = 10 * time.Minute
)

// Scraped says that this agent is fit to be a reporter. It never blocks.
func (s *Store) Scraped() {
	select {
	case s.scrapes <- struct{}{}:
	default:
	}
}

func (s *Store) takeScrape() bool {
	select {
	case <-s.scrapes:
		return true
	default:
		return false
	}
}

// StepDown frees this agent's Lease for a node that stays. It never blocks.
func (s *Store) StepDown() {
	s.takeScrape()
	s.stepDown.Wake()
}

// Run makes this agent a reporter whenever a Lease is free and this agent is being scraped. Otherwise it makes no
// call. The Lease outlasts ctx, for the node's next agent.
func (s *Store) Run(ctx context.Context) {
	for warned := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.scrapes:
		}
		stepDown, pause := s.stepDown.Next(), renewEvery
		held, err := s.acquire(ctx)
		switch {
		case held != nil:
			s.report(ctx, held, stepDown)
			pause = 5 * time.Second
		case err == nil:
			pause = lookEvery/2 + rand.N(lookEvery)
		case !warned && ctx.Err() == nil:
			s.log.Warn("cannot report the outcomes of other nodes' drains", "cause", err)
		}
		warned = err != nil
		step.Pause(ctx, nil, pause)
		s.takeScrape()
	}
}

// acquire returns nil if other nodes hold all the reporters' Leases. It asks by name, which costs the
// same however many Leases there are.
func (s *Store) acquire(ctx context.Context) (*coordinationv1.Lease, error) {
	var own, free []metav1.ObjectMeta
	for i := range reporters {
		name := fmt.Sprint("nodeagent-reporter-", i)
		switch lease, err := s.leases.Get(ctx, s.holder.Namespace, name); {
		case apierrors.IsNotFound(err):
			free = append(free, metav1.ObjectMeta{Name: name, Labels: labels("reporter")})
		case err != nil:
			return nil, err
		case s.holder.Holds(lease):
			own = append(own, lease.ObjectMeta)
		case s.holder.Expired(lease):
			free = append(free, lease.ObjectMeta)
		}
	}
	for _, candidate := range append(own, free...) {
		if held, err := s.holder.Acquire(ctx, candidate); !kube.LostRace(err) {
			return held, err
		}
	}
	return nil, nil
}

// report watches the records for as long as it holds the Lease.
func (s *Store) report(ctx context.Context, held *coordinationv1.Lease, stepDown <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := s.leases.Cache(ctx, kube.Query{Namespace: s.holder.Namespace, Labels: recordSelector}, func() {})
	s.records.Store(records)
	defer s.records.Store(nil)
	s.log.Debug("reporting the outcomes of other nodes' drains", "lease", held.Name)

	for s.stays(ctx, stepDown) {
		var ours bool
		if held, ours = s.holder.Renew(ctx, held); !ours {
			return
		}
		leases, _ := records.Items()
		for _, lease := range leases {
			if expired(lease) && s.holder.Release(ctx, lease) != nil {
				break
			}
		}
	}
	if ctx.Err() == nil {
		_ = s.holder.Release(ctx, held) // one that stays expires
	}
}

// stays waits until the Lease is due for renewal, and reports whether this agent should keep it.
func (s *Store) stays(ctx context.Context, stepDown <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-stepDown:
	case <-time.After(renewEvery):
		return s.takeScrape()
	}
	return false
}
