package api

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

func drainOf(from, to int, pods string, entries ...ledger.Entry) Drain {
	at := func(seconds int) time.Time { return time.Unix(int64(seconds), 0) }
	d := Drain{Started: at(from), Ended: at(to), Outcome: Drained, Steps: []Step{{Name: "pods", Text: pods}}, Ledger: entries}
	if !ledger.Clean(entries) {
		d.Outcome = Incomplete
	}
	return d
}

func TestAShutdownHidesNothingOfTheDrainBeforeIt(t *testing.T) {
	problem := []ledger.Problem{{Reason: ledger.ConnectionsCut}}
	cut := ledger.Entry{Kind: ledger.KindPod, Name: "shop/web-1", Workload: "shop/web", Seconds: 25, Problems: problem}
	stuck := ledger.Entry{Kind: ledger.KindPod, Name: "shop/db-0", Problems: problem}
	for want, first := range map[Outcome]Drain{Incomplete: drainOf(0, 30, "7 pods moved", cut), Drained: drainOf(0, 30, "7 pods moved", stuck)} {
		shutdown := drainOf(3600, 3602, "0 pods moved", ledger.Entry{Kind: ledger.KindPod, Name: stuck.Name})
		shutdown.After = &first
		history, joined := History{}.With(first).With(shutdown), Abridged(shutdown)
		if joined.Outcome != want || joined.Took() != 32*time.Second || joined.Steps[0].Text != "7 pods moved" || joined.After != nil {
			t.Errorf("want %s after 32 s, with both drains' steps: %+v", want, joined)
		}
		if len(history) != 1 || history[0].Outcome != want || want == Incomplete && (history[0].Problems[0] != "shop/web" || history[0].SlowestSeconds != 25) {
			t.Errorf("the history is %+v", history)
		}
	}
}

func TestAHistoryKeepsTheLastTenWithinAFewKilobytes(t *testing.T) {
	var entries []ledger.Entry
	for _, letter := range "abcdefgh" {
		entries = append(entries, ledger.Entry{Name: strings.Repeat(string(letter), 300), Seconds: 1, Problems: []ledger.Problem{{}}})
	}
	var history History
	for i := range 25 {
		history = history.With(drainOf(i, i+1, "", entries...))
	}
	if len(history) != 10 || history[0].Started.Unix() != 15 || len(history.Value()) > 6<<10 {
		t.Errorf("it has %d drains from %s on, in %d bytes", len(history), history[0].Started, len(history.Value()))
	}
}
