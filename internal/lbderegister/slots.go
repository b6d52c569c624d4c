package lbderegister

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// vacateWait is how long a pod that has gone holds up the drain for the sake of its slots.
	vacateWait = time.Second
	// newAddressWait is how long an undo waits for a slot to lose a dead address.
	newAddressWait = 2 * time.Minute
)

func (g *group) hasSlots() bool {
	_, ok := g.provider.(Slots)
	return ok
}

// end asks for a slot to be vacated.
func (g *group) end(target Target) {
	g.ended[target] = false
	g.refreshAfter(0)
}

// followAddresses keeps an address out that has moved to another slot, as it can in a reload.
func (g *group) followAddresses() {
	if !g.hasSlots() {
		return
	}
	for target, e := range maps.Clone(g.removals) {
		for _, m := range g.Members {
			if m.Addr == target.Addr && m.Port == target.Port {
				g.want(m.Target, e.pod)
			}
		}
	}
}

func (g *group) hasNewAddress(slot Target) bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool { return m.ID == slot.ID && m.Target != slot })
}

// vacate gives up the slots that the agent has taken out, and that no longer lead to what is leaving.
func (s *Set) vacate(g *group) {
	slots, ok := g.provider.(Slots)
	if !ok {
		return
	}
	removals := s.options.Journal.Record().Removals
	var due []Target
	s.mu.Lock()
	ended := slices.Collect(maps.Keys(g.ended))
	for _, removal := range removals {
		if ref, target := fromJournal(removal); ref == g.GroupRef && (slices.Contains(ended, target) || g.hasNewAddress(target)) {
			due = append(due, target)
		}
	}
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	kept, err := s.vacateSlots(ctx, slots, g.GroupRef, due)
	for _, target := range kept {
		switch {
		case err == nil:
			s.options.Notes.Add(fmt.Sprintf("%s stays out of %s until it gets a new address, as its pod has gone and no health check would notice", target.ID, g.Name))
		case s.ctx.Err() == nil:
			s.options.Notes.Add(fmt.Sprintf("%s of %s is not yet free for the next pod, as the balancer failed or refused", target.ID, g.Name))
		}
	}
	s.mu.Lock()
	for _, target := range ended {
		if g.ended[target] = true; !slices.Contains(kept, target) {
			delete(g.ended, target)
		}
	}
	s.mu.Unlock()
	g.tried.Wake()
}

// vacateSlots returns the slots that are still out, which after an error is all of them.
func (s *Set) vacateSlots(ctx context.Context, slots Slots, ref GroupRef, targets []Target) (kept []Target, err error) {
	if len(targets) == 0 {
		return nil, nil
	}
	if kept, err = slots.Vacate(ctx, ref, targets); err != nil {
		return targets, err
	}
	freed := slices.DeleteFunc(slices.Clone(targets), func(t Target) bool { return slices.Contains(kept, t) })
	for _, target := range freed {
		s.options.Log.Info("freed a slot for the next pod", "group", ref.Name, "slot", target.ID)
	}
	s.dropFromJournal(ref, freed)
	return kept, nil
}

func (s *Set) awaitVacate(groups []*group) {
	ctx, cancel := context.WithTimeout(s.ctx, vacateWait)
	defer cancel()
	for _, g := range groups {
		for {
			tried := g.tried.Next()
			s.mu.Lock()
			untried := time.Since(g.readAt) < lastUsedFor && slices.Contains(slices.Collect(maps.Values(g.ended)), false)
			s.mu.Unlock()
			if !untried || !step.Pause(ctx, tried, vacateWait) {
				break
			}
		}
	}
}

// vacateForUndo is for an undo, which must end even if a slot keeps its dead address for good.
func (s *Set) vacateForUndo(ctx context.Context, slots Slots, ref GroupRef, targets []Target) error {
	kept, err := s.vacateSlots(ctx, slots, ref, targets)
	if err != nil || len(kept) == 0 {
		return err
	}
	if !step.Passed(s.restoreBegan.Add(newAddressWait)) {
		return fmt.Errorf("%s of %s still has the address of a pod that has gone", kept[0].ID, ref.Name)
	}
	for _, target := range kept {
		s.options.Log.Warn("leaving a slot out, as it still has the address of a pod that has gone: put it back by hand once it has another",
			"group", ref.Name, "slot", target.ID, "address", target.Addr)
	}
	s.dropFromJournal(ref, kept)
	return nil
}
