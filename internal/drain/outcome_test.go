package drain

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func TestAProblemOutlastsARestart(t *testing.T) {
	scenario(t, func(r *rig) {
		r.budgetBlocks, r.lag = true, 55*time.Second
		r.notify(shutdown)
		r.until(53)
		r.crash()
		r.start()
		r.notify(shutdown)
		r.until(60)
		r.wantOutcomes(api.Incomplete)
		r.wantSaid("default/web went down in spite of a budget. Fix: ")
	})
}

func TestMarksAreKeptByAnAgentThatStartsAfterAForcedDrain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(shutdown)
		r.until(20)
		r.crash()
		r.start()
		if r.calls["keepMarks"] != 1 {
			t.Error("the marks would lapse while the machine is still on")
		}
	})
}

func TestTentativeNoticeLeavesNoBalancerUntilItIsConfirmed(t *testing.T) {
	for _, confirmedAt := range []float64{55, 70} {
		scenario(t, func(r *rig) {
			r.notify(trigger.Notice{Source: trigger.Taint, Tentative: true})
			r.until(confirmedAt)
			r.wantMarks(marks{cordoned: true})
			r.notify(trigger.Notice{Source: trigger.Taint})
			r.until(confirmedAt + 15)
			if last := r.results[len(r.results)-1]; last.Outcome != api.Drained {
				t.Errorf("confirmed after %g s: %s", confirmedAt, last.Summary())
			}
		})
	}
}

func TestAProblemThatAHookMendsIsNone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.hookHoldsUntil = r.at(5)
		r.notify(shutdown)
		r.until(60)
		r.wantOutcomes(api.Drained)
	})
}
