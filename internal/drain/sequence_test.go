package drain

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

const forEver = 1000 * time.Hour

func TestReleasedAsSoonAsTheTrafficHasLeft(t *testing.T) {
	scenario(t, func(r *rig) {
		r.notify(shutdown)
		r.wantReleased(shutdown, 10, 10.5)
		r.wantOutcomes(api.Drained)
		r.wantMarks(outOfService)
		if last := r.journal.Record().Last; last == nil || last.Outcome != api.Drained {
			r.t.Errorf("the journal has %+v", last)
		}
	})
}

// The runner would take a misspelt name for a step that has ended.
func TestEveryStepComesAfterEarlierOnesAndBeforeClose(t *testing.T) {
	entries := newSession(Parts{Balancers: struct{ Balancers }{}}, nil, nil).leave()
	awaited := map[string]bool{"close": true}
	for i, e := range slices.Backward(entries) {
		if !awaited[e.name] && !e.closing {
			t.Errorf("close does not wait for %s", e.name)
		}
		for _, name := range e.after {
			if awaited[name] = awaited[name] || awaited[e.name]; !slices.ContainsFunc(entries[:i], func(other entry) bool { return other.name == name }) {
				t.Errorf("%s comes after %s, which is no earlier step", e.name, name)
			}
		}
	}
}

func TestOneBadStepStopsNoOther(t *testing.T) {
	kinds := map[string]fault{"fails": {fails: true}, "hangs": {delay: forEver}, "ignores its context": {ignoresCtx: forEver}}
	for _, call := range []string{"label", "move", "volumes", "traffic", "giveBack", "close"} {
		for kind, f := range kinds {
			t.Run(call+" "+kind, func(t *testing.T) {
				scenario(t, func(r *rig) {
					r.fault(call, f)
					r.notify(shutdown)
					r.wantReleased(shutdown, 10, 60)
					r.wantOutcomes(api.Incomplete)
					r.wantMarks(marks{cordoned: true, labeled: call != "label", removed: true})
					if r.moved != (call != "move") || r.calls["close"] == 0 || r.calls["giveBack"] == 0 {
						r.t.Errorf("moved %t, calls %v", r.moved, r.calls)
					}
				})
			})
		}
	}
}

func TestDeniedDeregistrationLeavesTheRestToTheLabel(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fault("deregister", fault{fails: true})
		r.notify(shutdown)
		r.wantReleased(shutdown, 10, 10.5)
		r.wantOutcomes(api.Incomplete)
		r.wantSaid("deregister: failed: refused")
	})
}

func TestRefusedCordon(t *testing.T) {
	for name, c := range map[string]struct{ forced, apiAway, wantMoved bool }{
		"a forced drain moves the pods all the same": {forced: true, wantMoved: true},
		"a requested one does not":                   {},
		"an API server that is away is waited for":   {forced: true, apiAway: true},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.fault("cordon", fault{fails: true})
				r.fault("peers", fault{fails: c.apiAway})
				n := shutdown
				n.Forced = c.forced
				r.notify(n)
				r.wantReleased(n, 24, 60)
				r.wantSaid("cordon: ")
				if r.moved != c.wantMoved || !r.labeled {
					r.t.Errorf("moved %t, labeled %t", r.moved, r.labeled)
				}
			})
		})
	}
}

func TestEntranceOfALateBalancerIsWaitedFor(t *testing.T) {
	scenario(t, func(r *rig) {
		r.latePort, r.lag = true, 30*time.Second
		r.fault("deregister", fault{from: r.began, delay: 8 * time.Second})
		r.notify(shutdown)
		r.wantReleased(shutdown, 30, 30.5)
		r.wantOutcomes(api.Drained)
	})
}

func TestEntranceOfALateBalancerThatNeverDrainsIsReported(t *testing.T) {
	// The shorter deadline leaves less than a tick for closing.
	for _, seconds := range []float64{60, 1.2} {
		scenario(t, func(r *rig) {
			r.latePort, r.lag, r.moveTakes = true, forEver, 0
			r.fault("deregister", fault{from: r.began, delay: 200 * time.Millisecond})
			r.notify(r.by(seconds, shutdown))
			r.wantReleased(shutdown, 0.85*seconds, seconds)
			r.wantOutcomes(api.Incomplete)
			r.wantSaid("close: failed: closed, while still waiting for an entrance")
		})
	}
}

func TestLastNodeStaysAsItIsAndIsNotCalledDrained(t *testing.T) {
	scenario(t, func(r *rig) {
		r.alone = true
		r.notify(shutdown)
		r.wantReleased(shutdown, 0, 0.5)
		r.wantMarks(marks{})
		r.wantOutcomes(api.Incomplete)
		r.wantSaid("the pods stay")
		r.wantSaid("the node stays in its balancers")
	})
}

func TestCordonIsTakenBackWhenTheOtherNodesLeaveToo(t *testing.T) {
	scenario(t, func(r *rig) {
		r.moveTakes = forEver
		r.notify(shutdown)
		r.until(2)
		r.with(func() { r.alone = true })
		r.wantReleased(shutdown, 2, 4.5)
		r.wantMarks(marks{labeled: true, removed: true})
		r.wantOutcomes(api.Incomplete)
	})
}

func TestCordonThatCannotBeTakenBackHoldsNoShutdown(t *testing.T) {
	scenario(t, func(r *rig) {
		r.moveTakes = forEver
		r.fault("uncordon", fault{fails: true})
		r.notify(shutdown)
		r.until(2)
		r.with(func() { r.alone = true })
		r.wantReleased(shutdown, 12, 17)
		r.wantSaid("take the cordon back")
	})
}

func TestWaitForAReplacementThatNeverComesIsBounded(t *testing.T) {
	for timeout, releasedAt := range map[time.Duration]float64{time.Minute: 34, 12 * time.Hour: 600} {
		scenario(t, func(r *rig) {
			r.alone, r.timeout = true, timeout
			r.notify(hook)
			r.wantReleased(hook, releasedAt, releasedAt+1)
		})
	}
}

func TestExemptNode(t *testing.T) {
	scenario(t, func(r *rig) {
		r.exempt = "it is special"
		r.notify(shutdown)
		r.wantReleased(shutdown, 0, 0)
		r.wantMarks(marks{})
		r.wantOutcomes(api.Skipped)
		r.wantSaid("it is special")
	})
}

func TestReportThatHangsDelaysTheReleaseBriefly(t *testing.T) {
	for deadline, releasedAt := range map[float64]float64{60: 11, 1: 1} {
		scenario(t, func(r *rig) {
			r.reportHangs = true
			r.notify(r.by(deadline, shutdown))
			r.wantReleased(shutdown, releasedAt, min(releasedAt+0.5, deadline))
		})
	}
}

// stuckObserver stands for anything that stops the drain's goroutine, such as a disk.
type stuckObserver struct {
	Observer
	freed chan struct{}
}

func (o stuckObserver) Planned(api.Drain) { <-o.freed }

func TestFailSafeReleasesAtTheDeadline(t *testing.T) {
	scenario(t, func(r *rig) {
		r.crash()
		stuck := stuckObserver{r, make(chan struct{})}
		defer close(stuck.freed)
		r.observer, r.journal = stuck, journal.InMemory()
		r.start()
		r.notify(shutdown)
		r.wantReleased(shutdown, 60, 60)
	})
}
