package step

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func TestBudgetIsPlannedBackwards(t *testing.T) {
	start := time.Now()
	// The stops are for grace periods of 30 s and of a day.
	for total, want := range map[time.Duration]string{
		0:                "peer 0s, stop 0s or 0s, close 0s",
		time.Second:      "peer 400ms, stop 567ms or 567ms, close 900ms",
		30 * time.Second: "peer 12s, stop 17s or 17s, close 27s",
		5 * time.Minute:  "peer 2m0s, stop 4m26s or 3m17s, close 4m57s",
		12 * time.Hour:   "peer 11h55m0s, stop 11h59m26s or 7h59m57s, close 11h59m57s",
	} {
		b := Deadlines{Start: start, Deadline: start.Add(total)}
		after := func(moment time.Time) time.Duration { return moment.Sub(start).Round(time.Millisecond) }
		got := fmt.Sprintf("peer %s, stop %s or %s, close %s",
			after(b.PeerBy()), after(b.StopBy(30*time.Second)), after(b.StopBy(24*time.Hour)), after(b.CloseBy()))
		if got != want {
			t.Errorf("%s: got %s, want %s", total, got, want)
		}
	}
}

func TestBudgetKeepsItsOrder(t *testing.T) {
	start := time.Now()
	for total := time.Second; total <= 48*time.Hour; total += total / 20 {
		b := Deadlines{Start: start, Deadline: start.Add(total)}
		moments := []time.Time{start, b.PeerBy(), b.StopBy(30 * time.Second), b.CloseBy(), b.Deadline}
		for i := 1; i < len(moments); i++ {
			if !moments[i].After(moments[i-1]) {
				t.Fatalf("%s: moment %d is not after the one before it", total, i)
			}
		}
	}
}

func TestNotesAreKeptOnceAndBounded(t *testing.T) {
	notes := Notes{Log: slog.New(slog.DiscardHandler)}
	for i := range 4 * maxNotes {
		notes.Add(fmt.Sprint(i / 2))
	}
	if lines := notes.Lines(); len(lines) != maxNotes || lines[1] != "1" {
		t.Errorf("lines %q", lines)
	}
}

func TestPauseAndPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var signal Signal
		began, next := time.Now(), signal.Next()
		signal.Wake()
		signal.Wake()
		if !Pause(t.Context(), next, time.Hour) || !Pause(t.Context(), signal.Next(), time.Second) || time.Since(began) != time.Second {
			t.Errorf("paused for %s: a wake ends the pauses that were prepared before it, and no other", time.Since(began))
		}
		ended, cancel := context.WithCancel(t.Context())
		if cancel(); Pause(ended, next, time.Hour) {
			t.Error("a pause went on after its context")
		}
		var pace Pace
		first, second := pace.Due(time.Second), pace.Due(time.Second)
		time.Sleep(time.Second)
		if third := pace.Due(time.Second); !first || second || !third {
			t.Errorf("due: %t, %t, %t", first, second, third)
		}
	})
}

func TestListAndCount(t *testing.T) {
	items := []string{"a", "b", "c", "d", "e"}
	for got, want := range map[string]string{
		List(items[:4]): "a; b; c; d", List(items): "a; b; c; d; and 1 more", Count(1, "pod"): "1 pod", Count(0, "pod"): "0 pods",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALongWaitForATurnLeavesAPodTimeToMove(t *testing.T) {
	start := time.Now()
	for _, total := range []time.Duration{5 * time.Minute, 30 * time.Minute, 12 * time.Hour} {
		b := Deadlines{Start: start, Deadline: start.Add(total)}
		if b.TurnAt = b.TurnBy(); b.StopBy(time.Hour).Sub(b.TurnAt) < 2*time.Minute {
			t.Errorf("of %s, a pod has %s", total, b.StopBy(time.Hour).Sub(b.TurnAt))
		}
	}
}
