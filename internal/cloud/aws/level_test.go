package aws

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

var (
	spotOnly   = config.AWS{Spot: true}
	eventsOnly = config.AWS{ScheduledEvents: config.ScheduledEvents{Enabled: true, LeadTime: 10 * time.Minute}}
)

func TestSpot(t *testing.T) {
	for _, c := range []struct {
		action            string
		warning, deadline time.Duration
	}{{"terminate", 2 * time.Minute, 115 * time.Second}, {"stop", 2 * time.Minute, 115 * time.Second}, {"hibernate", 0, 6 * time.Second}} {
		scenario(t, spotOnly, func(w *world) {
			w.start()
			w.expect("withdraw")
			start := time.Now()
			w.node.Interrupt(c.action, c.warning)
			w.wait(time.Minute)
			if n := w.expect("notify"); n.Source != trigger.Spot || !n.Forced || n.Permanent != (c.action == "terminate") || n.Deadline.Sub(start) != c.deadline {
				w.Errorf("%s: %+v", c.action, n)
			}
			w.wait(10 * time.Minute) // The machine runs on, and the notice is still there.
			w.expect("withdraw")
		})
	}
}

func TestASpotNoticeFromBeforeTheBootIsStale(t *testing.T) {
	scenario(t, spotOnly, func(w *world) {
		w.node.Interrupt("stop", 0)
		w.wait(time.Minute)
		w.booted = time.Now()
		w.start()
		w.expect("withdraw")
	})
}

func TestPollsFallBackInStepAfterASlowRead(t *testing.T) {
	scenario(t, config.AWS{Spot: true, AutoScaling: true}, func(w *world) {
		began := time.Now()
		undo := w.node.HangMetadata(awsfake.SpotPath)
		w.start()
		w.wait(2300 * time.Millisecond)
		undo()
		w.wait(3 * time.Second)
		w.cloud.ClearRecords()
		w.wait(10 * time.Second)
		requests := w.cloud.MetadataRequests()
		for _, request := range requests {
			if off := request.Time.Sub(began) % time.Second; off != 0 {
				w.Errorf("%s was read %s off the beat", request.Path, off)
			}
		}
		if len(requests) != 20 {
			w.Errorf("%d reads in 10 s, want 20", len(requests))
		}
	})
}

func TestNeitherATimeOutNorNonsenseIsAnAnswer(t *testing.T) {
	scenario(t, spotOnly, func(w *world) {
		undo := w.node.HangMetadata(awsfake.SpotPath)
		w.start()
		w.wait(time.Minute)
		w.expect()
		w.loggedOnce("cannot see notices")
		w.node.Interrupt("terminate", 2*time.Minute)
		undo()
		w.wait(2 * time.Second)
		w.expect("notify")
		w.node.SetMetadata(awsfake.SpotPath, `{"action":`)
		w.wait(time.Minute)
		w.expect()
		w.loggedOnce("malformed")
	})
}

func TestScheduledEventsEnd(t *testing.T) {
	for name, end := range map[string]func(w *world, id string){
		"cancelled":     func(w *world, id string) { w.node.CancelEvent(id) },
		"completed":     func(w *world, id string) { w.node.CompleteEvent(id) },
		"never happens": func(w *world, _ string) { w.wait(41 * time.Minute) },
		"postponed": func(w *world, id string) {
			w.node.Schedule(awsfake.ScheduledEvent{ID: id, NotBefore: time.Now().Add(time.Hour)})
		},
		"rebooted past it": func(w *world, _ string) {
			w.wait(11 * time.Minute)
			w.start()
			if n := w.expect("notify"); !n.Deadline.IsZero() {
				w.Errorf("inside the window the deadline is %v", n.Deadline)
			}
			w.booted = time.Now()
			w.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, eventsOnly, func(w *world) {
				at := time.Now().Add(15 * time.Minute)
				w.node.Schedule(awsfake.ScheduledEvent{NotBefore: at.Add(24 * time.Hour)})
				id := w.node.Schedule(awsfake.ScheduledEvent{Code: "system-reboot", NotBefore: at, NotAfter: at.Add(20 * time.Minute)})
				w.start()
				w.wait(5*time.Minute - time.Second)
				w.expect("withdraw")
				w.wait(5 * time.Second)
				if n := w.expect("notify"); n.Source != trigger.ScheduledEvent || !n.Forced || n.Permanent || !n.Deadline.Equal(at.Add(-margin)) {
					w.Errorf("notice %+v", n)
				}
				end(w, id)
				w.wait(5 * time.Second)
				w.expect("withdraw")
			})
		})
	}
}

func TestRebalanceIsOptionalAndUndone(t *testing.T) {
	scenario(t, config.Default().AWS, func(w *world) {
		w.node.RecommendRebalance()
		w.start()
		w.expect("withdraw", "withdraw", "withdraw")
		w.settings = config.AWS{Rebalance: config.Rebalance{Enabled: true, UndoAfter: 30 * time.Minute}}
		w.start()
		w.wait(29 * time.Minute)
		if n := w.expect("notify"); n.Source != trigger.Rebalance || n.Forced || n.Permanent || !n.Deadline.IsZero() {
			w.Errorf("notice %+v", n)
		}
		w.start() // A restart does not start the time again.
		w.wait(2 * time.Minute)
		w.expect("notify", "withdraw")
	})
}

func TestBootTimeIsInThePast(t *testing.T) {
	if booted := bootTime(); booted.IsZero() || !booted.Before(time.Now()) {
		t.Errorf("booted at %v", booted)
	}
}
