package lbderegister

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

// The journal keeps when the node was removed. A restarted agent that counted from its own start
// would take the silence since then for a pause in the traffic, and wait twice as long again.

// timeOf is zero for a moment that is not of the running drain.
func (s *Set) timeOf(drain *journal.Drain, moment journal.Moment) time.Time {
	if !drain.Holds(moment) {
		return time.Time{}
	}
	return time.Now().Add(moment.Uptime - s.uptime())
}

// noteLabeled is called once the label is known to be set.
func (s *Set) noteLabeled() {
	record := s.options.Journal.Record()
	if earlier := s.timeOf(record.Drain, record.Labeled); !earlier.IsZero() {
		s.update(func() { s.labeledAt = earlier })
		return
	}
	s.update(func() { s.labeledAt = time.Now() })
	if now := record.Drain.Mark(s.uptime()); now != record.Labeled {
		s.options.Journal.Update(func(r *journal.Record) { r.Labeled = now })
	}
}

// noteConfirmed brings the journal in line with which of the node's removals are confirmed.
func (s *Set) noteConfirmed(g *group) {
	record, changes := s.options.Journal.Record(), map[journal.Removal]journal.Moment{}
	s.mu.Lock()
	for _, removal := range record.Removals {
		ref, target := fromJournal(removal)
		e := g.removals[target]
		switch noted := record.Drain.Holds(removal.Confirmed); {
		case e == nil || e.pod != "" || s.groupOf(ref) != g || record.Drain == nil:
		case noted && e.confirmedAt.IsZero():
			changes[removal] = journal.Moment{}
		case !noted && !e.confirmedAt.IsZero():
			changes[removal] = record.Drain.Mark(s.uptime() - time.Since(e.confirmedAt))
		}
	}
	s.mu.Unlock()
	if len(changes) == 0 {
		return
	}
	s.options.Journal.Update(func(r *journal.Record) {
		for i, removal := range r.Removals {
			if moment, changed := changes[removal]; changed {
				r.Removals[i].Confirmed = moment
			}
		}
	})
}

// isRecorded ignores whether the removal has been confirmed.
func isRecorded(recorded []journal.Removal, removal journal.Removal) bool {
	return slices.ContainsFunc(recorded, func(other journal.Removal) bool {
		other.Confirmed = removal.Confirmed
		return other == removal
	})
}

// journalRemovals comes before the call that makes them, so that a crash leaves none unrecorded.
func (s *Set) journalRemovals(g *group, targets []Target) {
	recorded := s.options.Journal.Record().Removals
	var removals []journal.Removal
	s.mu.Lock()
	for _, t := range targets {
		if g.removals[t] == nil {
			continue // its pod has just ended
		}
		removal := journal.Removal{
			Provider: g.Provider, Group: g.ID, GroupName: g.Name, ID: t.ID, Port: t.Port, Addr: t.Addr, Detail: t.Detail,
			Pod: g.removals[t].pod, SettleSeconds: int(g.Settle.Seconds()),
		}
		if !isRecorded(recorded, removal) {
			removals = append(removals, removal)
		}
	}
	s.mu.Unlock()
	if len(removals) > 0 {
		s.options.Journal.Update(func(r *journal.Record) { r.Removals = append(r.Removals, removals...) })
	}
	if s.options.Journal.Err() != nil {
		s.options.Notes.Add(fmt.Sprintf("the journal cannot be written: if this node boots again, register it in %s again, unless a controller does", g.Name))
	}
}

// dropFromJournal takes removals out of the journal that need no undoing any more.
func (s *Set) dropFromJournal(ref GroupRef, targets []Target) {
	if len(targets) == 0 {
		return
	}
	s.options.Journal.Update(func(r *journal.Record) {
		r.Removals = slices.DeleteFunc(r.Removals, func(removal journal.Removal) bool {
			_, target := fromJournal(removal)
			return removal.Provider == ref.Provider && removal.Group == ref.ID && slices.Contains(targets, target)
		})
	})
}

func fromJournal(r journal.Removal) (GroupRef, Target) {
	return GroupRef{Provider: r.Provider, ID: r.Group, Name: r.GroupName}, Target{ID: r.ID, Port: r.Port, Addr: r.Addr, Detail: r.Detail}
}
