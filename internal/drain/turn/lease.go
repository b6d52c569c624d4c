package turn

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	namePrefix       = "nodeagent-turn-"
	controlPlaneTurn = namePrefix + "control-plane"
	turnLabel        = "nodeagent/turn"

	// leaseDuration leaves room for an agent to be restarted.
	leaseDuration = 20 * time.Second
	renewEvery    = 5 * time.Second
	// skew is how far two nodes' clocks may be apart without a turn being taken early.
	skew = 5 * time.Minute
)

func numbered(n int) string { return fmt.Sprint(namePrefix, n) }

func newLease(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{turnLabel: "", "app.kubernetes.io/name": "nodeagent"}}
}

// acquire takes a Lease and starts renewing it.
func (t *Taker) acquire(ctx context.Context, lease metav1.ObjectMeta) error {
	held, err := t.leases.Acquire(ctx, lease)
	if err != nil {
		return err
	}
	renewing, stop := context.WithCancel(t.ctx)
	t.held, t.stopRenewing = held, stop
	go t.keepRenewing(renewing)
	return nil
}

// keepRenewing stops if another node has taken the turn over. This node's drain goes on regardless.
func (t *Taker) keepRenewing(ctx context.Context) {
	for step.Pause(ctx, nil, renewEvery) {
		if !t.renew(ctx) {
			return
		}
	}
}

func (t *Taker) renew(ctx context.Context) (ours bool) {
	if t.busy.Acquire(ctx, 1) != nil {
		return false
	}
	defer t.busy.Release(1)
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	if ctx.Err() == nil { // otherwise the turn was passed on meanwhile
		t.held, ours = t.leases.Renew(ctx, t.held)
	}
	return ours
}
