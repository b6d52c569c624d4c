package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// LastDrainAnnotation has the last drain's report, as JSON.
const LastDrainAnnotation = "nodeagent/last-drain"

// maxLastDrain leaves room, as a Node's annotations share 256 KiB.
const maxLastDrain = 8 << 10

// LastDrainValue is the report as LastDrainAnnotation holds it.
func LastDrainValue(drain Drain) string {
	value, _ := json.Marshal(Abridged(drain)) // the journal refuses a time that cannot be written
	return string(value)
}

// Abridged cuts a report's texts, and then its notes, until it fits on a Node.
func Abridged(whole Drain) *Drain {
	whole = whole.Joined()
	for longest, notes, entries := maxLastDrain, len(whole.Notes), len(whole.Ledger); ; {
		drain := whole
		// The notes have the ledger's problems too, so it gives way to them.
		drain.Ledger = whole.Ledger[:min(len(whole.Ledger), entries)]
		drain.Reason, drain.Steps, drain.Notes = Clip(whole.Reason, longest), slices.Clone(whole.Steps), nil
		for i, s := range drain.Steps {
			drain.Steps[i].Text, drain.Steps[i].Detail = Clip(s.Text, longest), Clip(s.Detail, longest)
		}
		for _, note := range whole.Notes[:notes] {
			drain.Notes = append(drain.Notes, Clip(note, longest))
		}
		if more := len(whole.Notes) - notes; more > 0 {
			drain.Notes = append(drain.Notes, fmt.Sprintf("and %d more, which the agent's log has", more))
		}
		value, _ := json.Marshal(drain)
		switch {
		case len(value) <= maxLastDrain || longest == 0:
			return &drain
		case entries > 0:
			entries /= 2
		case longest > 256 || notes == 0:
			longest /= 2
		default:
			notes = notes * 3 / 4
		}
	}
}

// Clip shortens a text to about limit bytes.
func Clip(text string, limit int) string {
	if len(text) <= limit || limit == 0 {
		return text[:min(len(text), limit)]
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
