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
	// seats is how many agents report. If all did, a roll of the cluster would cost its size squared.
	seats = 3
	// renewEvery is a reporter's pace, and term is how long its seat lasts without.
	renewEvery, term = 3 * time.Minute, 7 * time.Minute
	// lookEvery is how often, on average, each other agent looks for a free seat.
	lookEvery = 10 * time.Minute
)

// Scraped says that this agent is fit to be a reporter. It never blocks.
func (b *Board) Scraped() {
	select {
	case b.scrapes <- struct{}{}:
	default:
	}
}

func (b *Board) takeScrape() bool {
	select {
	case <-b.scrapes:
		return true
	default:
		return false
	}
}

// StepDown frees this agent's seat for a node that stays. It never blocks.
func (b *Board) StepDown() {
	b.takeScrape()
	b.stepDown.Wake()
}

// Run takes a seat whenever one is free and this agent is being scraped. Otherwise it makes no
// call. The seat outlasts ctx, for the node's next agent.
func (b *Board) Run(ctx context.Context) {
	for warned := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-b.scrapes:
		}
		stepDown, pause := b.stepDown.Next(), renewEvery
		seat, err := b.takeSeat(ctx)
		switch {
		case seat != nil:
			b.report(ctx, seat, stepDown)
			pause = 5 * time.Second
		case err == nil:
			pause = lookEvery/2 + rand.N(lookEvery)
		case !warned && ctx.Err() == nil:
			b.log.Warn("cannot report the outcomes of other nodes' drains", "cause", err)
		}
		warned = err != nil
		step.Pause(ctx, nil, pause)
		b.takeScrape()
	}
}

// takeSeat returns nil if all are taken. It asks by name, which costs the same however many Leases there are.
func (b *Board) takeSeat(ctx context.Context) (*coordinationv1.Lease, error) {
	var own, free []*coordinationv1.Lease
	for i := range seats {
		name := fmt.Sprint("nodeagent-reporter-", i)
		seat, err := b.leases.Get(ctx, b.namespace, name)
		switch {
		case apierrors.IsNotFound(err):
			free = append(free, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels("reporter")}})
		case err != nil:
			return nil, err
		case seat.Spec.HolderIdentity != nil && *seat.Spec.HolderIdentity == b.node:
			own = append(own, seat)
		case seat.Spec.RenewTime == nil || time.Since(seat.Spec.RenewTime.Time).Abs() > term:
			free = append(free, seat)
		}
	}
	for _, seat := range append(own, free...) {
		if seat, err := b.renew(ctx, seat); !lostRace(err) {
			return seat, err
		}
	}
	return nil, nil
}

func lostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

func (b *Board) renew(ctx context.Context, seat *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	seat.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &b.node,
		RenewTime:            new(metav1.NowMicro()),
		LeaseDurationSeconds: new(int32(term / time.Second)),
	}
	if seat.ResourceVersion == "" {
		return b.leases.Create(ctx, b.namespace, seat)
	}
	return b.leases.Update(ctx, b.namespace, seat.Name, seat)
}

// report watches the records for as long as it has the seat.
func (b *Board) report(ctx context.Context, seat *coordinationv1.Lease, stepDown <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := b.leases.Cache(ctx, kube.Query{Namespace: b.namespace, Labels: recordSelector}, func() {})
	b.records.Store(records)
	defer b.records.Store(nil)
	b.log.Debug("reporting the outcomes of other nodes' drains", "seat", seat.Name)

	for b.stays(ctx, stepDown) {
		switch renewed, err := b.renew(ctx, seat); {
		case err == nil:
			seat = renewed
		case lostRace(err):
			return
		}
		leases, _ := records.Items()
		for _, lease := range leases {
			if expired(lease) && !b.remove(ctx, lease) {
				break
			}
		}
	}
	if ctx.Err() == nil {
		b.remove(ctx, seat)
	}
}

// stays waits until the seat is due for renewal, and reports whether this agent should keep it.
func (b *Board) stays(ctx context.Context, stepDown <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-stepDown:
	case <-time.After(renewEvery):
		return b.takeScrape()
	}
	return false
}
