package lbderegister

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/nodeagent/nodeagent/internal/journal"
	"github.com/nodeagent/nodeagent/internal/step"
)

// RemoveLabel removes the exclusion label if the agent set it.
func (s *Set) RemoveLabel(ctx context.Context, _ step.Budget) step.Answer {
	if err := s.options.Label.Include(ctx); err != nil {
		return step.WaitingForAPI(err)
	}
	return step.Done("")
}

// Restore registers again every target in the journal, and reads that back. A pod's target is
// restored only if serving says that the same pod still has the address.
func (s *Set) Restore(ctx context.Context, serving func(uid string, addr netip.Addr) bool) step.Answer {
	// No removal may be in flight, or it could land after the target is back.
	s.stop()
	s.workers.Wait()
	removals := s.options.Journal.Record().Removals
	if len(removals) == 0 {
		return step.Done("no target to restore")
	}
	targets := map[GroupRef][]Target{}
	for _, removal := range removals {
		ref, target := fromJournal(removal)
		if removal.Pod == "" || serving(removal.Pod, removal.Addr) {
			targets[ref] = append(targets[ref], target)
		} else if _, ok := targets[ref]; !ok {
			targets[ref] = nil
		}
	}
	var errs []error
	for ref, own := range targets {
		if err := s.restoreGroup(ctx, ref, own); err != nil {
			errs = append(errs, err)
			continue
		}
		s.options.Journal.Update(func(r *journal.Record) {
			r.Removals = slices.DeleteFunc(r.Removals, func(done journal.Removal) bool {
				return done.Provider == ref.Provider && done.Group == ref.ID
			})
		})
	}
	if len(errs) > 0 {
		return step.Retrying("the balancers", errors.Join(errs...))
	}
	return step.Done("")
}

func (s *Set) restoreGroup(ctx context.Context, ref GroupRef, targets []Target) error {
	if len(targets) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	providers, err := s.options.Providers(ctx)
	if err != nil {
		return err
	}
	provider := named(providers, ref.Provider)
	if provider == nil {
		return fmt.Errorf("%s needs the provider %q, which the settings have turned off", ref.Name, ref.Provider)
	}
	if err := provider.Restore(ctx, ref, targets); err != nil {
		return err
	}
	members, err := provider.Members(ctx, ref)
	if err != nil {
		return err
	}
	for _, target := range targets {
		if slices.ContainsFunc(members, func(m Member) bool { return m.Target == target && m.State == Leaving }) {
			return fmt.Errorf("%s has not taken the target back", ref.Name)
		}
	}
	s.options.Log.Info("registered again", "group", ref.Name, "targets", len(targets))
	return nil
}
