// Package turn makes nodes that leave at the same time take turns. A turn is a Lease with a
// numbered name, so the API server decides who has it, and one whose holder has died runs out.
// A node that goes down to come back keeps its turn until it is back.
package turn

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Options are what a Taker works with.
type Options struct {
	Leases          kube.LeaseAPI
	Namespace, Node string
	CountNodes      func(context.Context) (int, error)
	// Limit is how many of so many nodes may leave at once.
	Limit func(nodes int) int
	// ControlPlane reports whether this node queues for the control plane's single turn instead.
	ControlPlane func() bool
	Self         func() (*corev1.Node, error)
	Journal      *journal.Journal
	Log          *slog.Logger
}

// Taker takes and holds this node's turn.
type Taker struct {
	options Options
	ctx     context.Context
	leases  *kube.LeaseHolder

	// busy guards the rest. It is a semaphore because a caller must be able to give up.
	busy *semaphore.Weighted
	held *coordinationv1.Lease
	// stopRenewing is set while a turn is held.
	stopRenewing context.CancelFunc
	queue        queue
}

// queue is what a node that waits remembers between looks.
type queue struct {
	nodes   int
	holders []string
	nextAt  time.Time
	// sampled has the resource version of each Lease that claimFromSample is following.
	sampled map[string]string
}

// New makes no call. A turn is renewed until it is passed on, or ctx ends.
func New(ctx context.Context, options Options) *Taker {
	leases := &kube.LeaseHolder{
		API: options.Leases, Namespace: options.Namespace, Identity: options.Node,
		Duration: leaseDuration, MaxAge: leaseDuration + skew,
	}
	return &Taker{options: options, ctx: ctx, leases: leases, busy: semaphore.NewWeighted(1)}
}

// Take returns nothing once this node has a turn, and until then the nodes that have one.
// A forced drain does not wait for a node that will not be back soon.
func (t *Taker) Take(ctx context.Context, forced bool) (holders []string, err error) {
	if err := t.busy.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.busy.Release(1)
	if t.held != nil {
		return nil, nil
	}
	if !step.Passed(t.queue.nextAt) {
		return t.queue.holders, nil
	}
	if holders, err = t.look(ctx, forced); len(holders) > 0 {
		// The larger the cluster, the more nodes may be waiting, and the sooner one of them looks.
		pause := time.Second + time.Duration(t.queue.nodes)*2*time.Millisecond
		t.queue.holders, t.queue.nextAt = holders, time.Now().Add(pause/2+rand.N(pause))
	}
	return holders, err
}

func (t *Taker) look(ctx context.Context, forced bool) (holders []string, err error) {
	if resumed, err := t.resumeKept(ctx); resumed || err != nil {
		return nil, err
	}
	if t.options.ControlPlane() {
		list, err := t.list(ctx)
		if err != nil {
			return nil, err
		}
		return t.claimAmong(ctx, []string{controlPlaneTurn}, list)
	}
	if t.queue.nodes == 0 {
		// Most nodes leave alone, and need only this call. One that can wait also minds the turns that are kept above the limit.
		if forced {
			if err := t.acquire(ctx, newLease(numbered(0))); !kube.LostRace(err) {
				return nil, err
			}
		}
		if t.queue.nodes, err = t.options.CountNodes(ctx); err != nil {
			return nil, err
		}
		// When many nodes leave at once, a lucky guess saves each from listing the Leases of all the others.
		if limit := t.options.Limit(t.queue.nodes); limit > manyTurns {
			for range firstGuesses(limit) {
				if err := t.acquire(ctx, newLease(numbered(rand.N(limit)))); !kube.LostRace(err) {
					return nil, err
				}
			}
		}
	}
	limit := t.options.Limit(t.queue.nodes)
	if limit > mostListed {
		return t.claimFromSample(ctx, limit, forced)
	}
	list, err := t.list(ctx)
	if err != nil {
		return nil, err
	}
	if forced {
		limit += countOverdue(list)
	} else if holders := keptByWorkers(list); len(holders) >= limit {
		return holders, nil
	}
	names := make([]string, limit)
	for i := range names {
		names[i] = numbered(i)
	}
	return t.claimAmong(ctx, names, list)
}

const (
	// manyTurns is the limit above which a node guesses at a free turn before it lists them.
	manyTurns = 20
	// guesses is how many turns a node tries to acquire in one look.
	guesses = 3
)

func (t *Taker) list(ctx context.Context) ([]*coordinationv1.Lease, error) {
	return t.options.Leases.List(ctx, kube.Query{Namespace: t.options.Namespace, Labels: turnLabel})
}

// claimAmong tries those of the names that no live Lease in the list has.
func (t *Taker) claimAmong(ctx context.Context, names []string, list []*coordinationv1.Lease) (holders []string, err error) {
	leases := map[string]*coordinationv1.Lease{}
	for _, lease := range list {
		if t.leases.Holds(lease) { // from before a restart
			if err := t.acquire(ctx, lease.ObjectMeta); !kube.LostRace(err) {
				return nil, err
			}
		}
		leases[lease.Name] = lease
	}
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	tries := 0
	for _, name := range names {
		switch lease := leases[name]; {
		case lease != nil && (isKept(lease) || !t.leases.Expired(lease)):
			holders = append(holders, holderOf(lease))
			continue
		case tries == guesses:
			continue
		case lease == nil:
			err = t.acquire(ctx, newLease(name))
		default:
			err = t.acquire(ctx, lease.ObjectMeta)
		}
		if tries++; !kube.LostRace(err) {
			return nil, err
		}
	}
	if len(holders) == 0 {
		holders = []string{"another node"} // it was quicker
	}
	slices.Sort(holders)
	return holders, nil
}

// Pass gives the turn up, if this node has one. One that cannot be given up runs out.
func (t *Taker) Pass(ctx context.Context) {
	if t.busy.Acquire(ctx, 1) != nil {
		return
	}
	defer t.busy.Release(1)
	held := t.held
	t.held, t.queue = nil, queue{}
	if held == nil {
		return
	}
	t.stopRenewing()
	if err := t.leases.Release(ctx, held); err != nil {
		t.options.Log.Info("the next node gets its turn only when this one's has run out", "cause", err)
	}
}
