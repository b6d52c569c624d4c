package drain

import (
	"cmp"
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// Recheck looks whether somebody has taken away a mark that the drain rests on. If so, no later
// trigger relies on that drain. One that still runs is not clean, and stops unless it is forced: setting
// the mark again would undo somebody's change.
//
// disowned names a mark that was lifted and then set again, if there is one. That voids only a drain that has ended.
func (d *Drainer) Recheck(disowned string) {
	d.post(func(context.Context) {
		shown := d.Snapshot()
		why := d.options.Lifted(shown.Drain)
		if shown.Drain.Outcome != "" {
			why = cmp.Or(why, disowned)
		}
		switch {
		case why == "":
		case d.draining():
			d.state.Problems = merged(d.state.Problems, []ledger.Entry{ledger.Reopened(why)})
			d.state.DrainedAt = time.Time{}
			if !d.notices.anyForced() {
				d.notices.hurry(time.Now().Add(releaseWithin))
			}
			d.replan()
		case d.state.Ended:
			if d.state.Final || !d.state.DrainedAt.IsZero() {
				d.options.Log.Warn("the drain no longer stands, as " + why)
				d.state.Final, d.state.DrainedAt = false, time.Time{}
				d.save()
			}
			if shown.Last != nil && shown.Last.Outcome == api.Drained {
				d.publish(func(s *Snapshot) { s.Drain = voided(*shown.Last, why) })
			}
		}
	})
}
