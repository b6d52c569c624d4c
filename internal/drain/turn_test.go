package drain

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
)

func TestNodeWaitsCordonedForItsTurnAndPassesItOn(t *testing.T) {
	scenario(t, func(r *rig) {
		r.timeout, r.othersLeaveUntil = 5*time.Minute, r.at(30)
		r.notify(shutdown)
		r.until(29)
		r.wantMarks(marks{cordoned: true})
		r.until(35)
		if !r.hasTurn {
			r.t.Error("it left without a turn")
		}
		r.wantReleased(shutdown, 40, 41)
		r.wantOutcomes(api.Drained)
		if r.hasTurn {
			r.t.Error("it kept its turn")
		}
	})
}

func TestForcedDrainLeavesOutOfTurnInTime(t *testing.T) {
	for timeout, goesAt := range map[time.Duration]float64{30 * time.Second: 0, 170 * time.Second: 20, 5 * time.Minute: 100, time.Hour: 3000} {
		scenario(t, func(r *rig) {
			r.timeout, r.othersLeaveUntil = timeout, r.began.Add(forEver)
			r.notify(shutdown)
			r.wantReleased(shutdown, goesAt+10, goesAt+11)
			r.wantOutcomes(api.Drained)
			r.wantSaid("leaving out of turn")
		})
	}
}

func TestRequestedDrainNeverLeavesOutOfTurn(t *testing.T) {
	scenario(t, func(r *rig) {
		r.othersLeaveUntil = r.began.Add(forEver)
		r.notify(cordon)
		r.until(60)
		r.wantOutcomes(api.Failed)
		r.wantSaid("turn: out of time while waiting for its turn, after n2")
		r.wantMarks(marks{cordoned: true})
	})
}

func TestTurnThatCannotBeAskedForHoldsNoShutdown(t *testing.T) {
	for _, f := range []fault{{fails: true}, {delay: forEver}} {
		scenario(t, func(r *rig) {
			r.timeout = 5 * time.Minute
			r.fault("turn", f)
			r.notify(shutdown)
			r.wantReleased(shutdown, 10, 13)
			r.wantOutcomes(api.Drained)
		})
	}
}

func TestWaitForATurnEndsWhenEveryNodeIsLeaving(t *testing.T) {
	scenario(t, func(r *rig) {
		r.timeout, r.othersLeaveUntil = 5*time.Minute, r.began.Add(forEver)
		r.notify(shutdown)
		r.until(0.1)
		r.with(func() { r.alone = true })
		r.wantReleased(shutdown, 0.1, 1.5)
		r.wantMarks(marks{})
	})
}

func TestWaitForATurnLeavesTimeToWaitForAPeer(t *testing.T) {
	scenario(t, func(r *rig) {
		r.alone, r.timeout, r.othersLeaveUntil = true, 5*time.Minute, r.at(100)
		r.notify(hook)
		r.until(179)
		if r.labeled {
			r.t.Error("it left as the last target before two fifths of the remaining time")
		}
		r.wantReleased(hook, 190, 191)
	})
}

func TestShutdownDoesNotInheritADeadlineSpentInTheQueue(t *testing.T) {
	scenario(t, func(r *rig) {
		r.othersLeaveUntil = r.began.Add(forEver)
		r.notify(cordon)
		r.until(52)
		r.notify(shutdown)
		r.wantReleased(shutdown, 62, 63)
		r.wantOutcomes(api.Failed, api.Drained)
	})
}
