package conntrack

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Selection says which open flows Close ends. Each includes the one before it.
type Selection uint8

const (
	// IdleFlows are those that a reading counts as Idle.
	IdleFlows Selection = iota
	// FlowsInLull adds TCP flows between requests: the readings saw a request and then its answer,
	// and no payload has moved since the last of them. Where the order is in doubt, the flow stays.
	FlowsInLull
	// AllFlows adds those in use.
	AllFlows
)

// Closed counts the flows that Close ended, by what they were doing.
type Closed struct{ Idle, Lull, Busy int }

// Close ends the selected open flows of the watches. Both ends of a TCP flow
// get a reset; of other flows only the entry is deleted. It waits up to a second for ends that do
// not answer, and needs CAP_NET_RAW. The counts hold after an error too.
func (m *Meter) Close(ctx context.Context, watches []Watch, which Selection) (Closed, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var closed Closed
	if err := m.prepare(ctx, watches); err != nil {
		return closed, err
	}
	defer m.namespaces.release()
	e := ender{own: m.matcher.own, gone: m.judge.gone, insist: which == AllFlows}
	defer e.release()

	began := time.Now().UnixNano()
	_, err := scan(ctx, func(f *flow, now time.Time) error {
		// Ending a flow leaves picked-up entries of its own.
		found := slices.DeleteFunc(m.matcher.match(f), func(i int32) bool { return m.matcher.roleOf(f, &watches[i]) == ignored })
		if len(found) == 0 || f.pickedUp() && f.start >= began {
			return nil
		}
		v := m.judge.verdict(f, now, false)
		activity := v.activity
		// Nobody waited for a poll, so it is no loss either.
		if w := &watches[found[0]]; activity > young && v.isPoll(m.matcher.roleOf(f, w), !w.SettledAt.IsZero() && now.After(w.SettledAt)) {
			if activity = idle; which != AllFlows {
				return nil
			}
		}
		count := closed.counter(activity, which)
		if count == nil {
			return nil
		}
		if which != AllFlows {
			if still, err := e.standsStill(ctx, f); !still {
				return err
			}
		}
		ended, err := e.end(ctx, f)
		if ended {
			*count++
			for _, i := range found {
				if own := watches[i].Closed; own != nil {
					*own.counter(activity, which)++
				}
			}
		}
		return err
	})
	if err != nil {
		return closed, err
	}
	return closed, errors.Join(e.settle(ctx), e.unreached)
}

// counter returns nil for an activity that is not selected.
func (c *Closed) counter(a activity, which Selection) *int {
	switch {
	case a == idle:
		return &c.Idle
	case a == inLull && which >= FlowsInLull:
		return &c.Lull
	case (a == busy || a == young) && which == AllFlows:
		return &c.Busy
	}
	return nil
}
