package drain

import (
	"testing"
	"testing/synctest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func (r *rig) lift() {
	r.with(func() { r.lifted = "somebody has uncordoned the node" })
	r.drainer.Recheck("")
	synctest.Wait()
}

func TestAPowerOffDoesNotRelyOnADrainWhoseMarkWasLifted(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(trigger.Notice{Source: trigger.ScheduledEvent, Forced: true})
		r.until(100)
		r.with(func() { r.cordoned = false })
		r.lift()
		if state := r.journal.Record().Drain; !state.DrainedAt.IsZero() || r.cordoned {
			r.t.Errorf("the journal has %+v; cordoned again: %t", state, r.cordoned)
		}
		r.wantStanding(false, true, api.Incomplete)
		r.crash()
		r.start()
		if r.wantStanding(false, true, api.Incomplete); r.drainer.Snapshot().Last.Outcome != api.Drained {
			r.t.Error("the report has changed")
		}
		r.notify(shutdown)
		r.until(200)
		r.wantOutcomes(api.Drained, api.Drained)
		r.wantMarks(outOfService)
	})
}

func TestADrainWhoseMarkIsLiftedMidwayIsNotClean(t *testing.T) {
	for want, n := range map[api.Outcome]trigger.Notice{api.Failed: {Source: trigger.Request}, api.Incomplete: shutdown} {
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
