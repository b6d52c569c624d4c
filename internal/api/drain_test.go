package api

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func TestSummaryNamesTheStepsThatBeganAndDidNotFinish(t *testing.T) {
	began := time.Now()
	drain := Drain{Outcome: Incomplete, Started: began, Ended: began.Add(61234 * time.Millisecond), Steps: []Step{
		{Name: "cordon", State: step.StateDone, Started: began},
		{Name: "deregister", State: step.StateFailed, Text: "denied", Started: began},
		{Name: "pods", State: step.StateTimedOut, Text: "a budget", Started: began},
		{Name: "volumes", State: step.StateTimedOut},
		{Name: "close", State: step.StateTimedOut, Started: began},
	}}
	want := "incomplete after 1m1.2s; deregister: failed: denied; pods: out of time while waiting for a budget; close: out of time"
	if got := drain.Summary(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSentence(t *testing.T) {
	for want, s := range map[string]Step{
		"pending":           {State: step.StatePending},
		"waiting for a pod": {State: step.StateWaiting, Text: "a pod"},
		"done: 1 pod moved": {State: step.StateDone, Text: "1 pod moved"},
	} {
		if got := s.Sentence(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
