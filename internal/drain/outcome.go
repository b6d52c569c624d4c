package drain

import (
	"context"
	"slices"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// reportedEntries bounds the report, which is kept in the journal. Those with a problem come first.
const reportedEntries = 500

// outcome judges a drain that has run to its end. Nothing else can call one drained.
func outcome(steps []api.Step, entries []ledger.Entry, forced bool) api.Outcome {
	unfinished := slices.ContainsFunc(steps, func(s api.Step) bool { return s.State != step.StateDone })
	switch {
	case len(steps) == 0:
		return api.Skipped
	case unfinished && !forced:
		return api.Failed
	case unfinished || !ledger.Clean(entries):
		return api.Incomplete
	}
	return api.Drained
}

// closeLedger gathers the entries, with those of the pods that an earlier run of this drain stopped.
func (d *Drainer) closeLedger(steps []api.Step) []ledger.Entry {
	if len(steps) == 0 {
		return nil
	}
	s := d.session
	entries := slices.Concat(d.withEarlier(s, s.PodLedger.Ledger(s.deadlines())), s.Entrances.Ledger(s.Balancers.NodeRemovals()))
	ledger.Sort(entries)
	return entries
}

// withEarlier leaves out what the session itself has put in the journal, as its own entries are newer:
// a pod that its preStop hook holds has a problem only until that has seen its traffic go.
func (d *Drainer) withEarlier(s *session, entries []ledger.Entry) []ledger.Entry {
	earlier := slices.DeleteFunc(slices.Clone(d.state.Problems), func(e ledger.Entry) bool { return slices.Contains(s.journaled, e.Name) })
	return merged(earlier, entries)
}

// merged lets no clean entry take the place of an earlier one with a problem.
func merged(earlier, later []ledger.Entry) []ledger.Entry {
	all := slices.Clone(earlier)
	for _, entry := range later {
		switch i := slices.IndexFunc(all[:len(earlier)], func(e ledger.Entry) bool { return e.Name == entry.Name }); {
		case i < 0:
			all = append(all, entry)
		case !entry.Clean():
			all[i] = entry
		}
	}
	return all
}

// onProgress publishes the steps, and keeps in the journal each pod that has stopped with a problem.
func (d *Drainer) onProgress(s *session) func([]api.Step) {
	known := 0
	withProblems := func() []ledger.Entry {
		return slices.DeleteFunc(slices.Clone(s.PodLedger.Stopped()), ledger.Entry.Clean)
	}
	return func(steps []api.Step) {
		d.publish(func(s *Snapshot) { s.Drain.Steps = steps })
		if len(withProblems()) == known {
			return
		}
		known = len(withProblems())
		// The goroutine that owns the state may be waiting for this one.
		go d.post(func(context.Context) {
			if d.draining() {
				d.keepProblems(s, withProblems())
			}
		})
	}
}

func (d *Drainer) keepProblems(s *session, stopped []ledger.Entry) {
	earlier := d.withEarlier(s, nil)
	d.state.Problems, s.journaled = merged(earlier, stopped), nil
	for _, entry := range d.state.Problems[len(earlier):] {
		s.journaled = append(s.journaled, entry.Name)
	}
	d.save()
}

// logProblems returns the lines that it logs.
func (d *Drainer) logProblems(entries []ledger.Entry) (lines []string) {
	for _, entry := range entries {
		lines = append(lines, entry.Lines()...)
	}
	for _, line := range lines {
		d.options.Log.Warn(line)
	}
	return lines
}
