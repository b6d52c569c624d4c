package lbderegister

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Label is the exclusion label on the Node. Controllers deregister a node that has it, also from
// balancers that no Provider knows.
type Label interface {
	Exclude(ctx context.Context) error
	Include(ctx context.Context) error
}

// Checks are the node's health checks, for the balancers that know nothing else. They fail and pass with the label.
type Checks interface {
	Fail()
	Pass() error
}

// SetLabel fails the health checks and sets the exclusion label, unless the traffic has nowhere else to go.
func (s *Set) SetLabel(ctx context.Context, _ step.Deadlines) step.Answer {
	s.mu.Lock()
	alone := s.alone
	s.mu.Unlock()
	if alone {
		return step.Done("not set, as no other node can take the traffic")
	}
	s.options.Checks.Fail()
	if err := s.options.Label.Exclude(ctx); err != nil {
		return step.WaitingForAPI(err)
	}
	s.noteLabeled()
	return step.Done("")
}

// RemoveLabel lets the health checks pass, and removes the exclusion label if the agent set it.
func (s *Set) RemoveLabel(ctx context.Context, _ step.Deadlines) step.Answer {
	checksErr := s.options.Checks.Pass()
	if err := s.options.Label.Include(ctx); err != nil {
		return step.WaitingForAPI(err)
	}
	if checksErr != nil {
		return step.Failed(checksErr)
	}
	return step.Done("")
}
