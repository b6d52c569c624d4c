// Package api is what people see of the agent: its status, and the account of a drain.
package api

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Outcome is how a drain ended. It is empty while the drain runs.
type Outcome string

// The outcomes.
const (
	// Drained means that every step finished, and every entry of the ledger is clean.
	Drained Outcome = "drained"
	// Incomplete means that the drain ended with something cut, unseen or left undone.
	Incomplete Outcome = "incomplete"
	// Failed means that a drain that was only requested could not finish.
	Failed Outcome = "failed"
	// Cancelled means that every trigger was withdrawn first.
	Cancelled Outcome = "cancelled"
	// Skipped means that the settings exempt this node.
	Skipped Outcome = "skipped"
)

// Drain is the account of one drain, running or ended.
type Drain struct {
	// Trigger and Reason are those of the notice with the nearest deadline.
	Trigger  trigger.Source `json:"trigger"`
	Reason   string         `json:"reason"`
	Started  time.Time      `json:"started"`
	Deadline time.Time      `json:"deadline"`
	Ended    time.Time      `json:"ended,omitzero"`
	Outcome  Outcome        `json:"outcome,omitempty"`
	Steps    []Step         `json:"steps"`
	// Ledger has an entry for each entrance and each pod, those with a problem first.
	Ledger []ledger.Entry `json:"ledger,omitempty"`
	// Notes say what went unprotected and what was cut.
	Notes []string `json:"notes,omitempty"`
	// After is the drain that had ended when this one began, with no undo between. Users see the two Joined.
	After *Drain `json:"after,omitempty"`
	// PausedSeconds is the time between two that were joined.
	PausedSeconds float64 `json:"pausedSeconds,omitempty"`
}

// Report is a node's last drain, and its history.
type Report struct {
	Drain
	History History `json:"history,omitempty"`
}

// Step is one line of a drain's timeline.
type Step struct {
	Name    string     `json:"name"`
	State   step.State `json:"state"`
	Text    string     `json:"text,omitempty"`
	Detail  string     `json:"detail,omitempty"`
	Started time.Time  `json:"started,omitzero"`
	Ended   time.Time  `json:"ended,omitzero"`
}

// Sentence says where the step stands.
func (s Step) Sentence() string {
	switch {
	case s.Text == "" && s.State == step.StateTimedOut:
		return "out of time"
	case s.Text == "":
		return string(s.State)
	case s.State == step.StateWaiting:
		return "waiting for " + s.Text
	case s.State == step.StateTimedOut:
		return "out of time while waiting for " + s.Text
	}
	return string(s.State) + ": " + s.Text
}

// Summary says in one line how the drain ended, and which steps did not finish.
func (d Drain) Summary() string {
	summary := fmt.Sprintf("%s after %s", d.Outcome, d.Took().Round(100*time.Millisecond))
	for _, s := range d.Steps {
		if (s.State == step.StateFailed || s.State == step.StateTimedOut) && !s.Started.IsZero() {
			summary += fmt.Sprintf("; %s: %s", s.Name, s.Sentence())
		}
	}
	if problems := slices.DeleteFunc(slices.Clone(d.Ledger), ledger.Entry.Clean); len(problems) > 0 && d.Outcome == Incomplete {
		summary += "; " + problems[0].Name + " " + problems[0].Problems[0].Text
		if len(problems) > 1 {
			summary += fmt.Sprintf("; and %d more", len(problems)-1)
		}
	}
	return summary
}
