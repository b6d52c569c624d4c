package drain

import (
	"context"
	"slices"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// podsStay is the Pods of an agent that may not write to them. Its drain has no step for pods.
type podsStay struct{}

func (podsStay) AwaitSuccessors([]uint16) string { return "" }
func (podsStay) NoEndpointElsewhere() []uint16   { return nil }
func (podsStay) Move(context.Context, step.Deadlines, lbderegister.NodeRemovals) step.Answer {
	return step.Done("")
}
func (podsStay) AwaitVolumes(context.Context, step.Deadlines) step.Answer { return step.Done("") }
func (podsStay) Settle(context.Context, step.Deadlines, lbderegister.NodeRemovals) step.Answer {
	return step.Done("")
}
func (podsStay) Confirm(context.Context)                              {}
func (podsStay) KeepMarks()                                           {}
func (podsStay) GiveBack(context.Context, step.Deadlines) step.Answer { return step.Done("") }
func (podsStay) Serving() []lbderegister.Pod                          { return nil }

func withoutPods(entries []entry) []entry {
	return slices.DeleteFunc(entries, func(e entry) bool { return slices.Contains([]string{"cordon", "pods", "volumes", "tidy"}, e.name) })
}
