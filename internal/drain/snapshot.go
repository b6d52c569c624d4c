package drain

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Snapshot is the state of the node's drain. Everything outside this package learns of it from here.
type Snapshot struct {
	// Drain is the one that runs, or has ended and is still wanted. It is zero for a node in service.
	Drain   api.Drain
	Running bool
	// Resuming means that the running drain is an earlier agent's, and its steps have not started again yet.
	Resuming bool
	// Notices are those that want the node out, and Forced means that one takes the machine whatever happens.
	Notices []trigger.Notice
	Forced  bool
	// OutOfService lasts from a drain's start until it has been undone.
	OutOfService bool
	// NeedsUndo lasts as long, and is also true of a drain from before a restart or a reboot.
	NeedsUndo bool
	// Removals are the targets that a returning node has yet to be registered as.
	Removals []journal.Removal
	// Last is the report of the last drain that ended, or nil.
	Last     *api.Drain
	History  api.History
	Progress api.Progress
	// IsLeaving reports whether the pod with an address is leaving its balancers. It is nil between drains.
	IsLeaving func(netip.Addr) bool
}

// State sums the snapshot up.
func (s Snapshot) State() api.State {
	switch {
	case s.Running:
		return api.Draining
	case s.Drain.Outcome != "" && s.Drain.Outcome != api.Cancelled:
		return api.Out
	case s.NeedsUndo:
		return api.Returning
	}
	return api.InService
}

// Active reports whether this agent runs a drain's steps now.
func (s Snapshot) Active() bool { return s.Running && !s.Resuming }

// HeldBy reports whether that trigger wants the node out.
func (s Snapshot) HeldBy(source trigger.Source) bool {
	return slices.ContainsFunc(s.Notices, func(n trigger.Notice) bool { return n.Source == source })
}

// OnlyRequested reports whether no trigger but an operator's request wants the pods moved.
func (s Snapshot) OnlyRequested() bool {
	return !slices.ContainsFunc(s.Notices, func(n trigger.Notice) bool { return n.Source != trigger.Request && n.Source != trigger.Eviction })
}

// differsFrom ignores the counts and countdowns that change all the time.
func (s Snapshot) differsFrom(old Snapshot) bool {
	a, b := s.Drain, old.Drain
	return s.State() != old.State() || s.Resuming != old.Resuming || s.Forced != old.Forced || s.Last != old.Last ||
		a.Outcome != b.Outcome || a.Reason != b.Reason || !a.Deadline.Equal(b.Deadline) ||
		!slices.EqualFunc(a.Steps, b.Steps, func(a, b api.Step) bool { return a.State == b.State && a.Text == b.Text })
}

// published holds the snapshot, so that readers never wait for the goroutine that owns the drain.
type published struct {
	changed step.Signal

	mu       sync.Mutex
	snapshot Snapshot
	// notes are those of the running drain, or nil.
	notes *step.Notes
}

// Snapshot makes no call.
func (d *Drainer) Snapshot() Snapshot {
	d.published.mu.Lock()
	s, notes := d.published.snapshot, d.published.notes
	d.published.mu.Unlock()
	if notes != nil {
		s.Drain.Notes = notes.Lines()
	}
	if s.State() == api.Returning {
		s.Removals = d.options.Journal.Record().Removals
	}
	return s
}

// Changed is woken when the snapshot has changed in more than its progress or a step's detail.
func (d *Drainer) Changed() *step.Signal { return &d.published.changed }

func (d *Drainer) publish(change func(*Snapshot)) {
	p := &d.published
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.snapshot
	if change(&p.snapshot); p.snapshot.differsFrom(old) {
		p.changed.Wake()
	}
}

// publishEnd shows a drain that has ended, or with the zero value none.
func (d *Drainer) publishEnd(result api.Drain) {
	d.publish(func(s *Snapshot) {
		s.Drain, s.Running, s.Resuming, s.Progress, d.published.notes = result, false, false, api.Progress{}, nil
		if result.Outcome != "" {
			s.Last = &result
		}
	})
}

// recalled is the first snapshot, which keeps a restarted agent from showing the node as in service for a moment.
func recalled(record journal.Record, boot string) Snapshot {
	earlier := record.Drain
	s := Snapshot{Last: record.Last, History: record.History, NeedsUndo: earlier != nil}
	if !earlier.StandsIn(boot) {
		return s
	}
	s.Notices, s.OutOfService = earlier.Notices, earlier.Ended
	s.Forced = slices.ContainsFunc(s.Notices, func(n trigger.Notice) bool { return n.Forced })
	switch first := s.Notices[0]; {
	case !earlier.Ended:
		s.Running, s.Resuming = true, true
		s.Drain = api.Drain{Trigger: first.Source, Reason: first.Reason, Started: earlier.Started, Deadline: first.Deadline}
	case s.Last != nil && s.Last.Outcome == api.Drained && earlier.DrainedAt.IsZero():
		s.Drain = voided(*s.Last, "somebody has lifted the cordon or the label")
	case s.Last != nil:
		s.Drain = *s.Last
	}
	return s
}

// voided is how a clean drain is shown once its cordon or label has been lifted. Its report stays as it was.
func voided(last api.Drain, why string) api.Drain {
	last.Reason = why
	return withFailure(last, api.Incomplete, "since", why+": drain it again, or withdraw the trigger")
}

func withFailure(drain api.Drain, outcome api.Outcome, name, text string) api.Drain {
	failure := api.Step{Name: name, State: step.StateFailed, Text: text, Started: drain.Ended, Ended: drain.Ended}
	drain.Outcome, drain.Steps = outcome, append(slices.Clone(drain.Steps), failure)
	return drain
}
