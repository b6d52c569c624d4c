package drain

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// Recheck asks lifted whether somebody has taken away a mark that the drain rests on. If so, no later
// trigger relies on that drain. One that still runs is not clean, and stops unless it is forced: setting
// the mark again would undo somebody's change.
func (d *Drainer) Recheck(lifted func(api.Drain) (why string)) {
	d.post(func(context.Context) {
		switch why := lifted(d.view.standing().Drain); {
		case why == "":
		case d.draining():
			d.state.Problems = merged(d.state.Problems, []ledger.Entry{ledger.Reopened(why)})
			d.state.DrainedAt = time.Time{}
			if !d.notices.anyForced() {
				d.notices.hurry(time.Now().Add(releaseWithin))
			}
			d.replan()
		case d.state.Ended && (d.state.Final || !d.state.DrainedAt.IsZero()):
			d.options.Log.Warn("the drain no longer stands, as " + why)
			d.state.Final, d.state.DrainedAt = false, time.Time{}
			d.save()
			d.view.changed.Wake()
		}
	})
}
