package lbderegister

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Restore registers again every target in the journal, and reads that back. A pod's target is
// restored only if the same pod is still serving at the address. Otherwise its slot, if it
// is one, is vacated.
func (s *Set) Restore(ctx context.Context, serving []Pod) step.Answer {
	// No removal may be in flight, or it could land after the target is back.
	s.stop()
	s.workers.Wait()
	if s.restoreBegan.IsZero() {
		s.restoreBegan = time.Now()
	}
	removals := s.options.Journal.Record().Removals
	if len(removals) == 0 {
		return step.Done("no target to restore")
	}
	groups := map[GroupRef]removed{}
	for _, removal := range removals {
		ref, target := fromJournal(removal)
		targets := groups[ref]
		if removal.Pod == "" || slices.ContainsFunc(serving, func(pod Pod) bool { return pod.UID == removal.Pod && slices.Contains(pod.Addrs, removal.Addr) }) {
			targets.serving = append(targets.serving, target)
		} else {
			targets.ended = append(targets.ended, target)
		}
		groups[ref] = targets
	}
	var errs []error
	for ref, targets := range groups {
		errs = append(errs, s.restoreGroup(ctx, ref, targets))
	}
	if err := errors.Join(errs...); err != nil {
		return step.Retrying("the balancers", err)
	}
	return step.Done("")
}

// removed is one group's targets in the journal.
type removed struct{ serving, ended []Target }

func (s *Set) restoreGroup(ctx context.Context, ref GroupRef, targets removed) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	providers, err := s.options.Providers(ctx)
	if err != nil {
		return err
	}
	provider := named(providers, ref.Provider)
	if len(targets.serving) > 0 {
		if provider == nil {
			return fmt.Errorf("%s needs the provider %q, which the settings have turned off", ref.Name, ref.Provider)
		}
		if err := register(ctx, provider, ref, targets.serving); err != nil {
			return err
		}
		s.options.Log.Info("registered again", "group", ref.Name, "targets", len(targets.serving))
		s.dropFromJournal(ref, targets.serving)
	}
	if slots, ok := provider.(Slots); ok && len(targets.ended) > 0 {
		return s.vacateForUndo(ctx, slots, ref, targets.ended)
	}
	s.dropFromJournal(ref, targets.ended)
	return nil
}

func register(ctx context.Context, provider Provider, ref GroupRef, targets []Target) error {
	refused := provider.Restore(ctx, ref, targets)
	members, err := provider.Members(ctx, ref)
	// The removal may have been refused too, and then there is nothing to put back.
	missing := func(target Target) bool { return !(&group{Group: Group{Members: members}}).holds(target) }
	if refused != nil && (err != nil || slices.ContainsFunc(targets, missing)) {
		return refused
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(members, func(m Member) bool { return m.State == Leaving && !m.Foreign && slices.Contains(targets, m.Target) }) {
		return fmt.Errorf("%s has not taken the target back", ref.Name)
	}
	return nil
}

// restoreReturning registers the targets of pods that are staying after all. Only those that the agent
// itself removed are in the journal.
func (s *Set) restoreReturning(g *group) error {
	s.mu.Lock()
	returning := slices.Collect(maps.Keys(g.returning))
	s.mu.Unlock()
	if len(returning) == 0 {
		return nil
	}
	var ours []Target
	for _, removal := range s.options.Journal.Record().Removals {
		if ref, target := fromJournal(removal); ref == g.GroupRef && slices.Contains(returning, target) {
			ours = append(ours, target)
		}
	}
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	if len(ours) > 0 {
		if err := register(ctx, g.provider, g.GroupRef, ours); err != nil {
			return err
		}
		s.dropFromJournal(g.GroupRef, ours)
	}
	if _, err := s.read(ctx, g, nil); err != nil {
		return err
	}
	s.update(func() {
		maps.DeleteFunc(g.returning, func(target Target, _ string) bool { return slices.Contains(returning, target) })
	})
	return nil
}
