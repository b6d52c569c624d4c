package turn

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// mostListed is the most turns that a waiting node lists. Both they and those who wait grow with the cluster.
const mostListed = 100

// firstGuesses are more where no list follows to show the free turns.
func firstGuesses(limit int) int {
	if limit > mostListed {
		return 24
	}
	return guesses
}

// claimFromSample looks at a few turns. It keeps its eye on one until that has been renewed or has run out.
func (t *Taker) claimFromSample(ctx context.Context, limit int) (holders []string, err error) {
	names := slices.Collect(maps.Keys(t.queue.seen))
	for len(names) < guesses {
		if name := numbered(rand.N(limit)); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	before := maps.Clone(t.queue.seen)
	var leases []*coordinationv1.Lease
	for _, name := range names {
		switch lease, err := t.options.Leases.Get(ctx, t.options.Namespace, name); {
		case err == nil:
			leases = append(leases, lease)
		case apierrors.IsNotFound(err):
			delete(t.queue.seen, name)
		default:
			return nil, err
		}
	}
	holders, err = t.claimAmong(ctx, names, leases)
	for name, earlier := range before {
		if t.queue.seen[name].version != earlier.version {
			delete(t.queue.seen, name)
		}
	}
	return holders, err
}
