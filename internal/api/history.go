package api

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// HistoryAnnotation has a node's History, as JSON.
const HistoryAnnotation = "nodeagent/history"

const (
	keptDrains = 10
	// namedProblems and longestName keep ten drains within a few kilobytes of the Node.
	namedProblems, longestName = 3, 100
)

// History is a node's last drains, the oldest first.
type History []PastDrain

// PastDrain sums up one that has ended.
type PastDrain struct {
	Trigger trigger.Source `json:"trigger"`
	Started time.Time      `json:"started"`
	Seconds float64        `json:"seconds"`
	Outcome Outcome        `json:"outcome"`
	// Problems are the first few workloads and entrances that had one.
	Problems []string `json:"problems,omitempty"`
	// Slowest is the workload whose pod was the last to be evicted, after SlowestSeconds.
	Slowest        string  `json:"slowest,omitempty"`
	SlowestSeconds float64 `json:"slowestSeconds,omitempty"`
}

// With adds a drain. One that has joined the last takes its place.
func (h History) With(last Drain) History {
	if last.After != nil && len(h) > 0 {
		h = h[:len(h)-1]
	}
	d := last.Joined()
	past := PastDrain{Trigger: d.Trigger, Started: d.Started.Truncate(time.Second), Seconds: d.Took().Round(100 * time.Millisecond).Seconds(), Outcome: d.Outcome}
	for _, entry := range d.Ledger {
		name := Clip(cmp.Or(entry.Workload, entry.Name), longestName)
		if !entry.Clean() && len(past.Problems) < namedProblems && !slices.Contains(past.Problems, name) {
			past.Problems = append(past.Problems, name)
		}
		if entry.Seconds > past.SlowestSeconds {
			past.Slowest, past.SlowestSeconds = name, entry.Seconds
		}
	}
	return append(slices.Clone(h[max(len(h)+1-keptDrains, 0):]), past)
}

// Value is the history as HistoryAnnotation holds it.
func (h History) Value() string {
	value, _ := json.Marshal(h) // the journal refuses a time that cannot be written
	return string(value)
}

// Joined is the account of a drain and the one that it came after, as one.
func (d Drain) Joined() Drain {
	first := d.After
	if first == nil {
		return d
	}
	joined := d
	joined.After, joined.Started, joined.Reason = nil, first.Started, first.Reason+", and then "+d.Reason
	joined.PausedSeconds = first.PausedSeconds + max(d.Started.Sub(first.Ended), 0).Round(time.Millisecond).Seconds()
	joined.Steps, joined.Notes, joined.Ledger = slices.Concat(first.Steps, d.Steps), slices.Clone(first.Notes), slices.Clone(d.Ledger)
	for _, note := range d.Notes {
		if !slices.Contains(joined.Notes, note) {
			joined.Notes = append(joined.Notes, note)
		}
	}
	// What the first did to a pod that has gone stands. Of all else, the second has the last word.
	for _, entry := range first.Ledger {
		if (entry.Kind == ledger.KindPod || entry.Clean()) && !slices.ContainsFunc(d.Ledger, func(later ledger.Entry) bool { return later.Name == entry.Name }) {
			joined.Ledger = append(joined.Ledger, entry)
		}
	}
	if ledger.Sort(joined.Ledger); joined.Outcome == Drained && !ledger.Clean(joined.Ledger) {
		joined.Outcome = Incomplete
	}
	return joined
}

// Took leaves out the time between two drains that were joined.
func (d Drain) Took() time.Duration {
	return d.Ended.Sub(d.Started) - time.Duration(d.PausedSeconds*float64(time.Second))
}
