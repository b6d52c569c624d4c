package drain

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func (r *rig) renew(timeout time.Duration) {
	r.with(func() { r.timeout = timeout })
	r.drainer.Renew(r.t.Context(), trigger.Notice{Source: trigger.Request})
}

func TestRenewLengthensADrainAndRetriesWithNoUndo(t *testing.T) {
	for when, want := range map[float64][]api.Outcome{5: {api.Drained}, 30: {api.Failed, api.Drained}} {
		scenario(t, func(r *rig) {
			r.lag = 50 * time.Second
			r.renew(20 * time.Second)
			r.until(when)
			r.renew(2 * time.Minute)
			if s := r.drainer.Snapshot(); !s.Active() || !s.Drain.Deadline.Equal(r.at(when+120)) {
				r.t.Errorf("on return, running is %t with the deadline %s", s.Running, s.Drain.Deadline)
			}
			r.until(200)
			if r.wantOutcomes(want...); r.calls["undone"] > 0 {
				r.t.Error("the node was put back in between")
			}
		})
	}
}

func TestRenewDoesNotHoldAShutdownLonger(t *testing.T) {
	scenario(t, func(r *rig) {
		r.lag = forEver
		r.renew(time.Minute)
		r.notify(r.by(30, shutdown))
		r.until(10)
		r.renew(time.Hour)
		r.wantReleased(shutdown, 27, 30)
	})
}

func TestRequestsTimeoutDoesNotCutAShutdownShort(t *testing.T) {
	for _, requestFirst := range []bool{false, true} {
		scenario(t, func(r *rig) {
			r.lag = 40 * time.Second
			if requestFirst {
				r.renew(10 * time.Second)
				r.with(func() { r.timeout = time.Minute })
			}
			r.notify(shutdown)
			if r.until(2); !requestFirst {
				r.renew(10 * time.Second)
			}
			r.wantReleased(shutdown, 40, 41)
			r.wantOutcomes(api.Drained)
		})
	}
}

func TestForceOfARequestIsNotLentToAnotherTrigger(t *testing.T) {
	for _, other := range []trigger.Notice{shutdown, cordon} {
		all := notices{}
		all.add(trigger.Notice{Source: trigger.Request, Permanent: true}, time.Minute)
		alone := all.deadlines(time.Now()).Permanent
		all.add(other, time.Minute)
		if joined := all.deadlines(time.Now()).Permanent; !alone || joined {
			t.Errorf("for good alone: %t; with %s: %t", alone, other.Source, joined)
		}
	}
}

func TestATriggerThatJoinsARequestForSomePodsMovesTheRest(t *testing.T) {
	scenario(t, func(r *rig) {
		r.lag = 30 * time.Second
		r.notify(trigger.Notice{Source: trigger.Request, SomePods: true})
		r.until(10)
		r.with(func() { r.moved = false })
		r.notify(cordon)
		r.wantReleased(cordon, 30, 31)
		if r.wantOutcomes(api.Drained); !r.moved {
			r.t.Error("the pods were not moved again")
		}
	})
}

func TestAnotherToolsDrainGivesWayToAnyTrigger(t *testing.T) {
	for _, other := range []trigger.Notice{shutdown, {Source: trigger.Request, Permanent: true}} {
		all := notices{}
		all.add(trigger.Notice{Source: trigger.Eviction}, time.Minute)
		alone, leftPodsOut := all.deadlines(time.Now()), all.leavePodsOut()
		all.add(other, time.Hour)
		joined := all.deadlines(time.Now())
		if !alone.ByOthers || !leftPodsOut || joined.ByOthers || all.leavePodsOut() || !joined.ExternalEvictor ||
			joined.Permanent != other.Permanent || time.Until(joined.Deadline) <= time.Minute {
			t.Errorf("alone: %+v; with %s: %+v", alone, other.Source, joined)
		}
	}
}

func TestAShutdownIsJoinedToTheDrainBeforeItAndToNoOlderOne(t *testing.T) {
	scenario(t, func(r *rig) {
		request := trigger.Notice{Source: trigger.Request}
		for round := range 2 {
			r.notify(request)
			r.until(float64(300*round + 100))
			r.notify(shutdown)
			r.until(float64(300*round + 200))
			if s := r.drainer.Snapshot(); s.Last.After == nil || s.Last.After.Trigger != trigger.Request || len(s.History) != round+1 {
				r.t.Errorf("the report is %+v, and the history %+v", s.Last, s.History)
			}
			r.withdraw(shutdown)
			r.withdraw(request)
			r.until(float64(300*round + 300))
		}
		r.notify(shutdown)
		r.until(700)
		if s := r.drainer.Snapshot(); s.Last.After != nil || len(s.History) != 3 {
			r.t.Errorf("the report is %+v, and the history %+v", s.Last, s.History)
		}
	})
}
