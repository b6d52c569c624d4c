// Package ledger decides whether a drain was clean. Every entrance and every pod has one entry.
// The parts of a drain only state what they saw, and the zero value of that is never clean.
package ledger

import (
	"cmp"
	"slices"
)

// Kind says what an entry is about.
type Kind string

// The kinds of entry.
const (
	KindEntrance Kind = "entrance"
	KindPod      Kind = "pod"
	KindNode     Kind = "node"
)

// Entry is the verdict on one entrance or pod. It is stored in the journal and shown to users.
type Entry struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// For a pod: its namespaced workload, the seconds from the drain's start to its eviction, and whether it was not Ready at that start.
	Workload    string  `json:"workload,omitempty"`
	Seconds     float64 `json:"seconds,omitempty"`
	WasNotReady bool    `json:"wasNotReady,omitempty"`
	// Problems is empty in a clean entry.
	Problems []Problem `json:"problems,omitempty"`
}

// Problem is one reason why clients may have noticed.
type Problem struct {
	Reason Reason `json:"reason"`
	// Text completes a sentence that starts with the entry's name.
	Text string `json:"text"`
	Fix  string `json:"fix"`
}

// Reason names a kind of problem, for scripts.
type Reason string

// The reasons.
const (
	NotRemoved       Reason = "NotRemoved"
	StillArriving    Reason = "StillArriving"
	NotQuiet         Reason = "NotQuiet"
	ConnectionsCut   Reason = "ConnectionsCut"
	Unseen           Reason = "Unseen"
	StillInServices  Reason = "StillInServices"
	NoEndpoint       Reason = "NoEndpointElsewhere"
	BudgetOverridden Reason = "BudgetOverridden"
	DataLost         Reason = "DataLost"
	WorkKilled       Reason = "WorkKilled"
	MarkRemoved      Reason = "MarkRemoved"
	NotMoved         Reason = "NotMoved"
)

// Reopened is the entry of a Node whose cordon or label somebody took away in mid-drain. why completes "as ...".
func Reopened(why string) Entry {
	return Entry{Kind: KindNode, Name: "the Node", Problems: []Problem{{MarkRemoved, "was open to pods or traffic again, as " + why, "drain it again"}}}
}

// Clean reports whether the entry has no problem.
func (e Entry) Clean() bool { return len(e.Problems) == 0 }

// Lines returns a sentence for each problem, with its fix.
func (e Entry) Lines() []string {
	var lines []string
	for _, p := range e.Problems {
		lines = append(lines, WithFix(e.Name+" "+p.Text, p.Fix))
	}
	return lines
}

// WithFix is how a problem or a risk is shown beside its fix.
func WithFix(text, fix string) string { return text + ". Fix: " + fix }

// Clean reports whether every entry is.
func Clean(entries []Entry) bool {
	return !slices.ContainsFunc(entries, func(e Entry) bool { return !e.Clean() })
}

// Sort puts the entries with problems first.
func Sort(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(min(len(b.Problems), 1)-min(len(a.Problems), 1), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
}
