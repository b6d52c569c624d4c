// Package step is the vocabulary that the drain shares with the parts that do its work:
// what a step answers, how much time it has, and how it is woken.
package step

import (
	"context"
	"fmt"
	"strings"
)

// Func looks at the world, acts if it must, and answers. Running it again is safe.
type Func func(ctx context.Context, deadlines Deadlines) Answer

// State is how far a step has come.
type State string

// The states of a step. Only the drain itself uses Pending and TimedOut.
const (
	StatePending  State = "pending"
	StateWaiting  State = "waiting"
	StateDone     State = "done"
	StateFailed   State = "failed"
	StateTimedOut State = "timed-out"
)

// Answer is what a step found.
type Answer struct {
	State State
	// Text changes only when something has happened, so each new one deserves a log line.
	Text string
	// Detail holds the counts and countdowns that change all the time.
	Detail string
	// BackOff asks for a growing pause before the next run, whatever else happens meanwhile.
	BackOff bool
}

// Done answers that the step has nothing left to do.
func Done(text string) Answer { return Answer{State: StateDone, Text: text} }

// Failed answers that trying again would not help.
func Failed(err error) Answer { return Answer{State: StateFailed, Text: err.Error()} }

// Waiting completes the sentence "waiting for ...".
func Waiting(what string) Answer { return Answer{State: StateWaiting, Text: what} }

// WaitingForAPI answers for a call to the API server that failed and will be made again.
func WaitingForAPI(err error) Answer { return Retrying("the API server", err) }

// Retrying answers for a call to somebody that failed and will be made again.
func Retrying(somebody string, err error) Answer {
	return Answer{State: StateWaiting, Text: somebody + ": " + err.Error(), BackOff: true}
}

// IsWaiting reports whether the step must run again.
func (a Answer) IsWaiting() bool { return a.State == StateWaiting }

// With adds the detail.
func (a Answer) With(detail string) Answer {
	a.Detail = detail
	return a
}

// Listed is how many items List shows. Of the others it needs only the number.
const Listed = 4

// List joins the first few items and counts the rest, so that a line stays readable on a full node.
func List(items []string) string {
	if len(items) <= Listed {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:Listed], "; "), len(items)-Listed)
}

// Count puts a number before a noun that takes a plain s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
