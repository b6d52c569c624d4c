package turn

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// mostListed is the most turns that a waiting node lists. The turns and the waiting nodes both grow
// with the cluster, so the cost of listing would grow with its square.
const mostListed = 100

// firstGuesses are more where no list follows to show the free turns.
func firstGuesses(limit int) int {
	if limit > mostListed {
		return 24
	}
	return guesses
}

// claimFromSample reads a few turns at random. It reads the same ones again until they have been
// renewed or have expired, because it takes more than one reading to see that a holder has died.
func (t *Taker) claimFromSample(ctx context.Context, limit int, forced bool) (holders []string, err error) {
	names := slices.Collect(maps.Keys(t.queue.sampled))
	for len(names) < guesses {
		if name := numbered(rand.N(limit)); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	var leases []*coordinationv1.Lease
	unrenewed := map[string]string{}
	for i := 0; i < len(names); i++ {
		name := names[i]
		lease, err := t.options.Leases.Get(ctx, t.options.Namespace, name)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		leases = append(leases, lease)
		if forced && isOverdue(lease) {
			number, _ := strconv.Atoi(strings.TrimPrefix(name, namePrefix)) // it came from numbered
			names = append(names, numbered(number+limit))
		}
		if version, known := t.queue.sampled[name]; !isKept(lease) && (!known || version == lease.ResourceVersion) {
			unrenewed[name] = lease.ResourceVersion
		}
	}
	t.queue.sampled = unrenewed
	return t.claimAmong(ctx, names, leases)
}
