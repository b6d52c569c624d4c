// Package disconnect ends connections, so that their clients connect elsewhere. A Closer resets all
// that are selected at once. A PoolCloser resets each kept-alive connection between two requests.
// Package ask has the gentler way, which comes first.
package disconnect

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

// callLimit ends a call whose context has no earlier deadline.
const callLimit = 30 * time.Second

// Selection says which open flows Close ends. Each includes the one before it.
type Selection uint8

const (
	// IdleFlows are those that a reading counts as Idle.
	IdleFlows Selection = iota
	// FlowsInLull adds TCP flows between two requests.
	FlowsInLull
	// AllFlows adds those in use.
	AllFlows
)

// Closed counts the flows that Close ended, by what they were doing.
type Closed struct{ Idle, Lull, Busy int }

// Target names flows to close.
type Target struct {
	conntrack.Watch
	// Closed, if set, counts this target's part of what Close ends.
	Closed *Closed
}

// Closer is a Meter that can also close flows. It selects them by what its readings have shown.
type Closer struct{ *conntrack.Meter }

// Close ends the selected open flows of the targets. Both ends of a TCP flow
// get a reset; of other flows only the entry is deleted. It waits up to a second for ends that do
// not answer, and needs CAP_NET_RAW. The counts hold after an error too.
func (c Closer) Close(ctx context.Context, targets []Target, which Selection) (Closed, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	watches := make([]conntrack.Watch, len(targets))
	for i := range targets {
		watches[i] = targets[i].Watch
	}
	r := resetter{repeat: which == AllFlows, gone: map[netip.Addr]bool{}}
	defer r.release()

	var closed Closed
	err := c.Walk(ctx, watches, func(f conntrack.OpenFlow) error {
		count := closed.counter(f.Activity, which)
		if count == nil || f.Poll && which != AllFlows {
			return nil
		}
		if which != AllFlows {
			if unchanged, err := r.unchanged(ctx, f.Flow); !unchanged {
				return err
			}
		}
		if f.ServerGone {
			r.gone[f.Reply.Src.Addr()] = true
		}
		ended, err := r.end(ctx, f.Flow)
		if ended {
			*count++
			for _, i := range f.Watches {
				if own := targets[i].Closed; own != nil {
					*own.counter(f.Activity, which)++
				}
			}
		}
		return err
	})
	if err != nil {
		return closed, err
	}
	return closed, errors.Join(r.finish(ctx), r.sendErr)
}

// Reset ends one TCP connection, whatever entry it has by now. What fails is left to the drain's last step.
func Reset(f conntrack.Flow) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	r := resetter{repeat: true}
	defer r.release()
	if f.ID = 0; r.open(conntrack.TCP) == nil {
		_, _ = r.table.Delete(ctx, &f)
		r.begin(&f)
		_ = r.finish(ctx)
	}
}

// counter returns nil for an activity that is not selected.
func (c *Closed) counter(a conntrack.Activity, which Selection) *int {
	switch {
	case a == conntrack.Idle:
		return &c.Idle
	case a == conntrack.InLull && which >= FlowsInLull:
		return &c.Lull
	case (a == conntrack.Busy || a == conntrack.Young) && which == AllFlows:
		return &c.Busy
	}
	return nil
}
