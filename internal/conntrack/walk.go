package conntrack

import (
	"context"
	"slices"
	"time"
)

// OpenFlow is a flow that Walk has found.
type OpenFlow struct {
	*Flow
	Activity Activity
	// Poll means that only a sparse poll, such as a scrape, uses the flow. Its Activity is then Idle.
	Poll bool
	// ServerGone means that SetGone has named its server.
	ServerGone bool
	// Watches has the indexes of the watches that it counts for.
	Watches []int32
}

// Walk visits the open flows of the watches, and judges them by what the readings so far have shown.
// It changes nothing that the Meter remembers of them. An OpenFlow is valid only during its visit.
func (m *Meter) Walk(ctx context.Context, watches []Watch, visit func(OpenFlow) error) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := m.prepare(ctx, watches); err != nil {
		return err
	}
	defer m.namespaces.release()

	began := time.Now().UnixNano()
	_, err := scan(ctx, func(f *Flow, now time.Time) error {
		found := slices.DeleteFunc(m.matcher.match(f), func(i int32) bool { return m.matcher.roleOf(f, &watches[i]) == ignored })
		// A visit that resets a flow leaves new entries, which the kernel has picked up in mid-stream.
		if len(found) == 0 || f.PickedUp() && f.start >= began {
			return nil
		}
		v := m.judge.verdict(f, now, false)
		if v.activity < Idle {
			return nil
		}
		open := OpenFlow{Flow: f, Activity: v.activity, ServerGone: m.judge.gone[f.Reply.Src.Addr()], Watches: found}
		if w := &watches[found[0]]; v.activity > Young && v.isPoll(m.matcher.roleOf(f, w), !w.SettledAt.IsZero() && now.After(w.SettledAt)) {
			open.Activity, open.Poll = Idle, true
		}
		return visit(open)
	})
	return err
}
