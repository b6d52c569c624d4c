package drain

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

func (r *rig) wantStanding(running, forced bool, outcome api.Outcome) {
	r.t.Helper()
	if got := r.drainer.Snapshot(); got.Running != running || got.Forced != forced || got.Drain.Outcome != outcome {
		r.t.Errorf("at %s the snapshot is %+v", time.Since(r.began), got)
	}
}

func TestTheSnapshotFollowsADrainOverRestarts(t *testing.T) {
	scenario(t, func(r *rig) {
		r.wantStanding(false, false, "")
		r.notify(cordon)
		r.until(1)
		r.wantStanding(true, false, "")
		current := r.drainer.Snapshot().Drain
		if !slices.ContainsFunc(current.Steps, func(s api.Step) bool { return s.Sentence() == "waiting for an entrance" }) {
			r.t.Errorf("the steps are %+v", current.Steps)
		}
		r.notify(shutdown)
		r.crash()
		r.drainer = New(r.drainer.options)
		r.wantStanding(true, true, "")
		r.start()
		r.until(11)
		r.wantStanding(false, true, api.Drained)
		r.crash()
		r.start()
		r.wantStanding(false, true, api.Drained)
		r.withdraw(shutdown)
		r.wantStanding(false, false, api.Drained)
		r.withdraw(cordon)
		r.wantStanding(false, false, "")
	})
}

func TestReleaseCutsADrainShort(t *testing.T) {
	for _, at := range []float64{0.5, 200} {
		scenario(t, func(r *rig) {
			r.timeout, r.lag, r.moveTakes = 5*time.Minute, forEver, forEver
			if r.drainer.Release("nobody asked") {
				r.t.Error("there was no drain to release")
			}
			r.notify(shutdown)
			r.until(at)
			if !r.drainer.Release("an operator asked") {
				r.t.Error("there was a drain to release")
			}
			r.wantReleased(shutdown, at, at+2)
			r.wantOutcomes(api.Incomplete)
			r.wantSaid("cut short, as an operator asked")
			r.wantMarks(outOfService)
		})
	}
}

func TestResumedDeadlineIgnoresAChangeOfTheTime(t *testing.T) {
	for _, jump := range []time.Duration{-time.Hour, time.Hour} {
		scenario(t, func(r *rig) {
			r.lag = forEver
			r.notify(shutdown)
			r.until(20)
			r.crash()
			r.journal.Update(func(record *journal.Record) {
				d := record.Drain
				d.Saved, d.Started, d.Notices[0].Deadline = d.Saved.Add(jump), d.Started.Add(jump), d.Notices[0].Deadline.Add(jump)
			})
			r.start()
			r.notify(shutdown)
			r.wantReleased(shutdown, 57, 60)
		})
	}
}

func TestLabelOnlyDrainTouchesNoPod(t *testing.T) {
	scenario(t, func(r *rig) {
		r.movesNoPods = true
		r.notify(shutdown)
		r.wantReleased(shutdown, 10, 10.5)
		r.wantMarks(marks{labeled: true, removed: true})
		r.wantSaid("pods.move is off")
		if r.calls["move"]+r.calls["giveBack"] > 0 {
			r.t.Errorf("calls: %v", r.calls)
		}
	})
}

func TestAfterARebootTheNodeWaitsForItsProxyButANoticeDoesNot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(shutdown)
		r.until(20)
		r.crash()
		r.boot, r.proxyTakes = "second", 30*time.Second
		r.start()
		r.until(30)
		if r.wantMarks(outOfService); r.drainer.Snapshot().State() != api.Returning {
			r.t.Errorf("the snapshot is %+v", r.drainer.Snapshot())
		}
		r.notify(shutdown)
		r.wantStanding(true, true, "")
	})
}

func TestUndoPutsBackADrainThatWouldBeResumed(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(cordon)
		r.until(1)
		r.crash()
		r.drainer = New(r.drainer.options)
		r.drainer.Suspend()
		r.wantStanding(false, false, api.Failed)
		if err := r.drainer.Undo(r.t.Context()); err != nil || r.drainer.Snapshot().State() != api.InService {
			r.t.Errorf("got %v and %+v", err, r.drainer.Snapshot())
		}
		r.wantInService()
	})
}
