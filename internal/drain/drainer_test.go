package drain

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func TestSecondTriggerCanOnlyBringTheDeadlineCloser(t *testing.T) {
	for name, c := range map[string]struct {
		second        trigger.Notice
		allows, wants float64
	}{
		"nearer": {hook, 30, 30}, "further": {hook, 600, 40},
		"a nearer repeat": {shutdown, 30, 30}, "a further repeat": {shutdown, 600, 40},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.lag = forEver
				r.notify(r.by(40, shutdown))
				r.until(5)
				r.notify(r.by(c.allows, c.second))
				r.wantReleased(shutdown, c.wants-3, c.wants)
				r.wantReleased(c.second, c.wants-3, c.wants)
				r.wantOutcomes(api.Incomplete)
				if published := r.plans[len(r.plans)-1].Deadline; !published.Equal(r.at(c.wants)) {
					r.t.Errorf("the observer last heard of %s", published)
				}
			})
		})
	}
}

func TestWithdrawUndoesAndALaterShutdownDrainsAgain(t *testing.T) {
	for when, outcome := range map[float64]api.Outcome{3: api.Cancelled, 20: api.Drained} {
		scenario(t, func(r *rig) {
			r.notify(shutdown)
			r.until(when)
			r.withdraw(shutdown)
			r.wantInService()
			r.until(100)
			if _, released := r.released[trigger.Shutdown]; released != (outcome == api.Drained) || r.calls["undone"] != 1 {
				r.t.Errorf("released %t, calls %v", released, r.calls)
			}
			r.notify(shutdown)
			r.wantReleased(shutdown, 110, 110.5)
			r.wantOutcomes(outcome, api.Drained)
		})
	}
}

func TestWithdrawalOfTheNearerTriggerGivesTheOtherItsTime(t *testing.T) {
	// By the later moment the steps have been stopped for the nearer deadline.
	for _, when := range []float64{5, 19} {
		scenario(t, func(r *rig) {
			r.lag = 30 * time.Second
			r.fault("close", fault{delay: 1500 * time.Millisecond})
			r.notify(hook)
			r.notify(r.by(20, shutdown))
			r.until(when)
			r.withdraw(shutdown)
			r.wantReleased(hook, 30, 32)
			r.wantOutcomes(api.Drained)
		})
	}
}

func TestRestartResumesWithTheSameDeadline(t *testing.T) {
	scenario(t, func(r *rig) {
		r.lag = forEver
		r.fault("label", fault{fails: true, until: r.at(25)})
		r.notify(shutdown)
		r.until(20)
		r.crash()
		r.until(30)
		r.start()
		r.wantMarks(marks{cordoned: true, labeled: true, removed: true, detached: true}) // before any trigger has spoken
		r.notify(shutdown)
		r.wantReleased(shutdown, 57, 60)
		if started := r.results[0].Started; !started.Equal(r.began) {
			r.t.Errorf("started at %s", started)
		}
	})
}

func TestRestartAfterTheDrainReleasesAtOnce(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(hook)
		r.until(20)
		r.crash()
		r.start()
		r.notify(hook)
		r.wantReleased(hook, 20, 20)
		r.wantOutcomes(api.Drained)
		r.wantMarks(outOfService)
	})
}

func TestNewBootUndoesHoweverLongItTakes(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(shutdown)
		r.until(3)
		r.crash()
		r.boot = "second"
		r.fault("restore", fault{fails: true, until: r.at(3600)})
		r.start()
		r.wantMarks(marks{removed: true})
		r.until(3660)
		r.wantInService()
	})
}

func TestShutdownAfterAForcedDrainIsReleasedAtOnce(t *testing.T) {
	for lag, outcome := range map[time.Duration]api.Outcome{time.Second: api.Drained, forEver: api.Incomplete} {
		scenario(t, func(r *rig) {
			r.lag = lag
			r.notify(hook)
			r.until(70)
			r.notify(shutdown)
			r.wantReleased(shutdown, 70, 70)
			r.wantOutcomes(outcome)
		})
	}
}

func TestCancelledShutdownDoesNotAnswerForALaterOne(t *testing.T) {
	scenario(t, func(r *rig) {
		r.lag = 40 * time.Second
		r.notify(cordon)
		r.notify(r.by(10, shutdown))
		r.until(15)
		r.withdraw(shutdown)
		r.notify(shutdown)
		r.wantReleased(shutdown, 40, 40.5)
	})
}

func TestForcedNoticeAfterAFailedRequestDrainsAgain(t *testing.T) {
	nowForced := trigger.Notice{Source: trigger.Cordon, Forced: true}
	for name, c := range map[string]struct {
		forced trigger.Notice
		when   float64
	}{"later": {shutdown, 100}, "from the same trigger": {nowForced, 100}, "while the request is closing": {shutdown, 58}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.budgetBlocks = true
				r.fault("close", fault{delay: 2 * time.Second})
				r.notify(cordon)
				r.until(c.when)
				if r.overridden {
					r.t.Error("a requested drain overrode a budget")
				}
				r.notify(c.forced)
				r.wantReleased(c.forced, c.when+51, c.when+54)
				r.wantOutcomes(api.Failed, api.Incomplete)
				r.wantSaid("in spite of a budget")
			})
		})
	}
}

func TestNoticeDuringAnUndo(t *testing.T) {
	for name, f := range map[string]fault{
		"that waits": {delay: forEver}, "whose write lands late": {ignoresCtx: 1500 * time.Millisecond}, "that is stuck": {ignoresCtx: forEver},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.notify(cordon)
				r.until(20)
				r.fault("uncordon", f)
				r.withdraw(cordon)
				r.until(21)
				r.notify(shutdown)
				r.wantReleased(shutdown, 31, 33.5)
				r.wantOutcomes(api.Drained, api.Drained)
				r.wantMarks(outOfService)
			})
		})
	}
}

func TestUndoWaitsForALateWriteOfTheDrain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fault("cordon", fault{ignoresCtx: 8 * time.Second})
		r.notify(shutdown)
		r.until(1)
		r.withdraw(shutdown)
		r.until(9)
		r.wantInService()
	})
}

func TestPastDeadlineReleasesAtOnceAndCostsTheNextTriggerNothing(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(r.by(-5, hook))
		r.wantReleased(hook, 0, 0)
		r.wantOutcomes(api.Incomplete)
		r.wantSaid("no time is left")
		r.notify(shutdown)
		r.wantReleased(shutdown, 10, 10.5)
		r.wantOutcomes(api.Incomplete, api.Drained)
	})
}

// Run sees the end of its context and of the job in either order.
func TestRunEndsInADrainAndTriggersNeverBlockAfterwards(t *testing.T) {
	for range 50 {
		scenario(t, func(r *rig) {
			r.crash()
			stuck := stuckObserver{r, make(chan struct{})}
			r.observer = stuck
			r.start()
			r.notify(shutdown)
			stuck.freed <- struct{}{}
			r.notify(r.by(30, hook))
			time.AfterFunc(time.Second, func() { close(stuck.freed) })
			r.crash()
			for range 2 * cap(r.drainer.inbox) {
				r.drainer.Notify(cordon)
			}
			r.wantOutcomes()
			if r.journal.Record().Drain == nil || !r.cordoned {
				r.t.Error("stopping the agent undid the drain")
			}
		})
	}
}

func TestAFinishedRequestCountsForTheNextDrainUntilItIsUndone(t *testing.T) {
	for _, undone := range []bool{false, true} {
		scenario(t, func(r *rig) {
			r.notify(cordon)
			r.until(100)
			if undone {
				r.withdraw(cordon)
			}
			r.until(200)
			r.notify(shutdown)
			r.until(300)
			if r.drainedBefore == undone {
				r.t.Errorf("undone: %t, yet the entrances count as drained before: %t", undone, r.drainedBefore)
			}
		})
	}
}
