package lbderegister

import (
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

// The journal keeps when the node was removed. A restarted agent that counted from its own start
// would take the silence since then for a pause in the traffic, and wait twice as long again.

// recall is zero for a moment that is not of the running drain.
func (s *Set) recall(drain *journal.Drain, moment journal.Moment) time.Time {
	if !drain.Holds(moment) {
		return time.Time{}
	}
	return time.Now().Add(moment.Uptime - s.uptime())
}

// noteLabeled is called once the label is known to be set.
func (s *Set) noteLabeled() {
	record := s.options.Journal.Record()
	if earlier := s.recall(record.Drain, record.Labeled); !earlier.IsZero() {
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
		e := g.exits[target]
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
