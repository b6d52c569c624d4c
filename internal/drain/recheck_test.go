package drain

import (
	"testing"
	"testing/synctest"

	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/report"
)

func (r *rig) lift() {
	r.drainer.Recheck(func(report.Drain) string { return "somebody has uncordoned the node" })
	synctest.Wait()
}

func TestAPowerOffDoesNotRelyOnADrainWhoseMarkWasLifted(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(notice.Notice{Source: notice.ScheduledEvent, Forced: true})
		r.until(100)
		r.with(func() { r.cordoned = false })
		r.lift()
		if state := r.journal.Record().Drain; !state.DrainedAt.IsZero() || r.cordoned {
			r.t.Errorf("the journal has %+v; cordoned again: %t", state, r.cordoned)
		}
		r.notify(shutdown)
		r.until(200)
		r.wantOutcomes(report.Drained, report.Drained)
		r.wantMarks(outOfService)
	})
}

func TestADrainWhoseMarkIsLiftedMidwayIsNotClean(t *testing.T) {
	for want, n := range map[report.Outcome]notice.Notice{report.Failed: {Source: notice.Request}, report.Incomplete: shutdown} {
		scenario(t, func(r *rig) {
			r.notify(n)
			r.until(1)
			r.lift()
			r.until(100)
			r.wantOutcomes(want)
			r.wantSaid("uncordoned")
		})
	}
}
