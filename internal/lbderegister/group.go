package lbderegister

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// callTimeout is a backstop. A provider gives up on a silent server by itself, and much sooner,
	// but a throttled call must outlast the other nodes that are leaving.
	callTimeout = 5 * time.Minute
	// healthInterval paces the readings of a group whose health somebody waits for.
	healthInterval = 2 * time.Second
	// slowRemoval is how long a removal may take before the group is read beside it.
	slowRemoval = 4 * time.Second
	// readBackTries allows for a balancer whose reads trail its writes.
	readBackTries = 4
)

// group is one Group and the removals from it. The Set's mutex guards it.
type group struct {
	Group
	provider Provider
	readAt   time.Time
	removals map[Target]*removal
	// changed wakes reconcile.
	changed step.Signal
	// returning are the targets that are to be registered again, each with its pod.
	returning map[Target]string
	// ended are the slots whose pod has gone. Each is true once it was tried to vacate it.
	ended map[Target]bool
	// tried is signalled after each such try.
	tried step.Signal
	// stale asks for a new reading.
	stale bool
	// stays means that the node is not leaving this group.
	stays bool
	// err is why the removals have not been made. They are still being tried.
	err error
}

// removal is one target on its way out.
type removal struct {
	pod         string
	wantedAt    time.Time
	confirmedAt time.Time
}

func (g *group) want(target Target, pod string) *removal {
	if g.removals[target] == nil {
		delete(g.returning, target)
		g.removals[target] = &removal{pod: pod, wantedAt: time.Now()}
		g.changed.Wake()
	}
	return g.removals[target]
}

// refreshAfter asks for a new reading if the last is older than age.
func (g *group) refreshAfter(age time.Duration) {
	if !g.stale && time.Since(g.readAt) >= age {
		g.stale = true
		g.changed.Wake()
	}
}

// givenUp reports whether to stop counting on a removal that is not confirmed.
func (g *group) givenUp(e *removal) bool {
	return g.err != nil || step.Passed(e.wantedAt.Add(providerWait))
}

func (g *group) holds(target Target) bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool {
		return m.ID == target.ID && m.Port == target.Port && m.Addr == target.Addr && m.State != Leaving
	})
}

// confirm compares the removals with the last reading, and returns the targets that are still in.
func (g *group) confirm() (remaining []Target) {
	for target, e := range g.removals {
		switch {
		case g.holds(target):
			e.confirmedAt = time.Time{}
			remaining = append(remaining, target)
		case e.confirmedAt.IsZero():
			e.confirmedAt = time.Now()
		}
	}
	if len(remaining) == 0 {
		g.err = nil
	}
	return remaining
}

// reconcile makes one group's calls: it removes what is wanted out, reads that back, and removes it
// again if it returns.
func (s *Set) reconcile(g *group) {
	// A balancer that can forget may come back from a failure without the removal, so it is tried sooner.
	retry := step.Backoff{First: 500 * time.Millisecond, Longest: cmp.Or(4*g.Recheck, 30*time.Second)}
	for failures := 0; s.ctx.Err() == nil; {
		changed, rest := g.changed.Next(), cmp.Or(g.Recheck, time.Hour)
		if s.restoreReturning(g) != nil {
			rest = min(rest, healthInterval)
		}
		var remaining []Target
		var stale bool
		s.update(func() {
			if g.Recheck > 0 && len(g.removals)+len(g.ended) > 0 {
				g.refreshAfter(g.Recheck)
			}
			remaining, stale = g.confirm(), g.stale
		})
		s.noteConfirmed(g)
		if len(remaining) == 0 && !stale {
			failures = 0
			retry.Reset()
			step.Pause(s.ctx, changed, rest)
			continue
		}
		remaining, err := s.removeAndRead(g, remaining)
		s.vacate(g)
		switch {
		case err == nil && len(remaining) == 0:
		case err == nil && g.ControllerOnly:
			step.Pause(s.ctx, nil, healthInterval)
		default:
			failures++
			if err == nil && failures >= readBackTries {
				err = fmt.Errorf("%s still has the target after %d requests to remove it", g.Name, failures)
			}
			s.fail(g, err)
			retry.Wait(s.ctx)
		}
	}
}

func (s *Set) removeAndRead(g *group, targets []Target) (remaining []Target, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	if len(targets) > 0 && g.hasSlots() {
		// What an operator has taken out since the last reading must not enter the journal as the agent's.
		if targets, err = s.read(ctx, g, targets); err != nil {
			return targets, err
		}
	}
	if len(targets) > 0 && !g.ControllerOnly {
		s.journalRemovals(g, targets)
		err = s.remove(ctx, g, targets)
		s.removing.Wake()
	}
	// Read even after a refusal: a controller that follows the label may do what the agent cannot.
	remaining, readErr := s.read(ctx, g, targets)
	if readErr == nil && len(remaining) == 0 {
		return nil, nil
	}
	return remaining, cmp.Or(err, readErr)
}

// remove reads the group now and then while the call is throttled or hangs, and gives the call up
// once a controller that follows the label has done its work.
func (s *Set) remove(ctx context.Context, g *group, targets []Target) error {
	ctx, cancel := context.WithCancel(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer cancel()
	reader.Go(func() {
		for pause := (step.Backoff{First: slowRemoval, Longest: 30 * time.Second}); pause.Wait(ctx); {
			if remaining, err := s.read(ctx, g, targets); err == nil && len(remaining) == 0 {
				cancel()
			}
		}
	})
	return g.provider.Remove(ctx, g.GroupRef, targets)
}

// read takes a new reading, and returns those of the targets that are still in.
func (s *Set) read(ctx context.Context, g *group, targets []Target) (remaining []Target, err error) {
	members, err := g.provider.Members(ctx, g.GroupRef)
	if err != nil {
		return targets, err
	}
	s.update(func() {
		g.Members, g.readAt, g.stale = members, time.Now(), false
		g.followAddresses()
		remaining = slices.DeleteFunc(g.confirm(), func(t Target) bool { return !slices.Contains(targets, t) })
	})
	return remaining, nil
}

func (s *Set) fail(g *group, err error) {
	if err == nil || s.ctx.Err() != nil {
		return
	}
	s.update(func() {
		if g.err == nil {
			s.options.Notes.Add(fmt.Sprintf("going on by the label and the connection table for %s: %v", g.Name, err))
		}
		g.err = err
	})
}
