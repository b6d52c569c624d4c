package traffic

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

const busy = 10 * time.Millisecond

func TestWhenAnEntranceHasDrained(t *testing.T) {
	for name, c := range map[string]struct {
		gap, pause            time.Duration
		last, busyUntil, want float64
	}{
		"busy traffic needs the floor":          {gap: busy, want: 5},
		"slower traffic needs twenty gaps":      {gap: time.Second, want: 20},
		"sparse traffic needs the settle time":  {gap: time.Minute, want: 120},
		"so does none at all":                   {want: 120},
		"the window starts at the last arrival": {gap: busy, last: 40, want: 45},
		"bursts need twice their pause":         {gap: busy, pause: 15 * time.Second, want: 30},
		"an earlier silence proves nothing":     {gap: busy, last: -20, want: 40},
		"a connection in use outlasts it":       {gap: busy, busyUntil: 200, want: 200},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.arrivals(c.gap, c.pause, c.last, c.busyUntil)
				r.wantDrainedAt(c.want)
				if notes := r.node.Notes.Lines(); len(notes) > 0 {
					r.t.Errorf("notes: %q", notes)
				}
			})
		})
	}
}

func TestNothingDrainsBeforeItsRemoval(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 300, 0)
		r.removedAt = time.Time{}
		if answers := r.drain(r.deadlines(303, false)); answers[len(answers)-1].Text != "web (its removal from the balancers)" {
			r.t.Errorf("%+v", answers)
		}
		r.removedAt = time.Now()
		r.wantDrainedAt(305)
	})
}

func TestALaterRemovalTakesTheVerdictBack(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 0, 0)
		r.wantDrainedAt(5)
		r.removedAt = r.at(5)
		r.wantDrainedAt(15)
	})
}

func TestOneEmptyReadingIsNotBelieved(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 0, 30)
		steady := r.table
		r.table = func(w conntrack.Watch) conntrack.Summary {
			s := steady(w)
			s.InUse *= r.reads % 2
			return s
		}
		answers := r.drain(r.deadlines(600, false))
		if !time.Now().After(r.at(29.5)) {
			r.t.Errorf("drained after %s: %+v", time.Since(r.began), answers)
		}
	})
}

func TestTheConfirmingReadingAddsNoText(t *testing.T) {
	for busyUntil, want := range map[float64][]string{
		0:  {"web (a first reading)", "web (new connections to stop)", "1 entrance drained"},
		20: {"web (a first reading)", "web (new connections to stop)", "web (open connections to end)", "1 entrance drained"},
	} {
		scenario(t, func(r *rig) {
			r.arrivals(busy, 0, 0, busyUntil)
			var got []string
			for _, answer := range r.wantDrainedAt(max(5, busyUntil)) {
				got = append(got, answer.Text)
			}
			if !slices.Equal(got, want) {
				r.t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestABlindTableIsWaitedOutAndReported(t *testing.T) {
	for why, blind := range map[string]func(*rig){
		"cannot be read: denied": func(r *rig) { r.readErr = errors.New("denied") },
		"eBPF":                   func(r *rig) { r.dataPlaneErr = errors.New("no answer") },
		"its own sockets": func(r *rig) {
			r.table = func(conntrack.Watch) conntrack.Summary {
				return conntrack.Summary{UsualGap: busy, LastArrival: r.began, Hidden: true}
			}
		},
	} {
		scenario(t, func(r *rig) {
			r.arrivals(busy, 0, 0, 0)
			blind(r)
			r.wantDrainedAt(120)
			r.wantNote(why)
			r.wantLedger(ledger.Unseen)
		})
	}
}

func TestReadingsThatHangEndNearTheSettleTimeAndBlockNoClose(t *testing.T) {
	scenario(t, func(r *rig) {
		r.readTakes = time.Hour
		r.drain(r.deadlines(5, false))
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if answer := r.node.Close(ctx, r.deadlines(600, true), r.removals()); time.Now().After(r.at(6)) {
			r.t.Errorf("%+v after %s", answer, time.Since(r.began))
		}
		r.drain(r.deadlines(600, false))
		if took := time.Since(r.began); took < settle || took > settle+time.Minute {
			r.t.Errorf("drained after %s", took)
		}
	})
}

func TestTrafficThatGoesOnHoldsTheNodeAndIsNamed(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 1000, 0)
		answers := r.drain(r.deadlines(300, true))
		if last := answers[len(answers)-1]; last.Text != "web (new connections from 192.0.2.7 to stop)" {
			r.t.Errorf("%+v", last)
		}
		r.node.Close(r.t.Context(), r.deadlines(300, true), r.removals())
		r.wantNote("web still gets connections from 192.0.2.7")
		if text := r.wantLedger(ledger.StillArriving); !strings.Contains(text, "177") || !strings.Contains(text, "192.0.2.7") {
			r.t.Error(text)
		}
	})
}

func TestWhatArrivesAroundTheSettleTime(t *testing.T) {
	for name, c := range map[string]struct {
		gap        time.Duration
		last, want float64
	}{
		"traffic that ends just before": {busy, 118, 123},
		"traffic that ends after":       {busy, 200, 205},
		"slow traffic that ends before": {4 * time.Second, 110, 130},
		"slow traffic that ends after":  {4 * time.Second, 130, 190},
		"a poll that never ends":        {15 * time.Second, 1000, 120},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.arrivals(c.gap, 0, c.last, 0)
				r.wantDrainedAt(c.want)
				r.wantLedger()
			})
		})
	}
}

func TestTrafficThatComesBackIsSeenThoughNobodyAsks(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 0, 0)
		r.wantDrainedAt(5)
		time.Sleep(200 * time.Second)
		r.mu.Lock()
		r.arrivals(busy, 0, 1000, 0)
		r.mu.Unlock()
		time.Sleep(time.Second)
		r.wantLedger(ledger.StillArriving)
	})
}

func TestTheAddressesOfOneEntranceCountTogether(t *testing.T) {
	scenario(t, func(r *rig) {
		entrance := &r.services[0].Entrances[0]
		entrance.Flows = append([]conntrack.Entrance{{Addr: netip.MustParseAddr("192.0.2.1"), Port: 80}}, entrance.Flows...)
		r.arrivals(busy, 0, 10, 0)
		steady := r.table
		r.table = func(w conntrack.Watch) conntrack.Summary {
			if w.Port == webPort {
				return conntrack.Summary{}
			}
			return steady(w)
		}
		r.wantDrainedAt(15)
	})
}

func TestTheTableIsReadOnlyWhileSomebodyAsks(t *testing.T) {
	scenario(t, func(r *rig) {
		gone := []netip.Addr{netip.MustParseAddr("10.0.0.7")}
		r.node.Watcher.MarkGone(gone)
		time.Sleep(time.Minute)
		r.node.Watcher.Judge(Entrance{Name: "once"})
		time.Sleep(time.Hour)
		synctest.Wait()
		if want := int(forgetAfter/shortestInterval) + 1; r.reads != want || !slices.Equal(r.gone, gone) {
			r.t.Errorf("%d readings, want %d; gone %v", r.reads, want, r.gone)
		}
	})
}

func TestAnEarlierDrainStandsUntilSomethingArrives(t *testing.T) {
	removed := time.Now()
	entrance := Entrance{RemovedAt: removed, Settle: 2 * time.Minute, DrainedAt: removed.Add(-time.Minute)}
	since := conntrack.Summary{LastArrival: removed, UsualGap: time.Second}
	for name, c := range map[string]struct {
		seen evidence
		want time.Duration
	}{
		"silent":       {evidence{}, 0},
		"blind":        {evidence{blindness: blindness{why: "denied"}}, entrance.Settle},
		"in use again": {evidence{Summary: since}, 20 * time.Second},
	} {
		if got := quietAt(entrance, c.seen, 5*time.Second).Sub(removed); got != c.want {
			t.Errorf("%s: quiet after %s, want %s", name, got, c.want)
		}
	}
}
