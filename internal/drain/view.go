package drain

import (
	"slices"
	"sync"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// view is the running drain as others may read it, without waiting for the goroutine that owns it.
type view struct {
	changed step.Signal

	mu    sync.Mutex
	drain api.Drain
	notes *step.Notes // nil when none runs
	// resuming means that the journal has a drain that is about to go on.
	resuming, forced bool
}

// Standing is where the node stands.
type Standing struct {
	// Drain is the one that runs, or has ended and is still wanted. It is zero for a node in service.
	Drain   api.Drain
	Running bool
	// Forced means that the machine goes whatever happens.
	Forced bool
}

// recall keeps a restarted agent from showing the node as in service for a moment.
func (v *view) recall(record journal.Record, boot string) {
	earlier := record.Drain
	if earlier == nil || earlier.Boot != boot || len(earlier.Notices) == 0 {
		return
	}
	v.forced = slices.ContainsFunc(earlier.Notices, func(n trigger.Notice) bool { return n.Forced })
	if first := earlier.Notices[0]; !earlier.Ended {
		v.resuming, v.drain = true, api.Drain{Trigger: first.Source, Reason: first.Reason, Started: earlier.Started, Deadline: first.Deadline}
	} else if record.Last != nil {
		v.drain = *record.Last
	}
}

func (v *view) standing() Standing {
	v.mu.Lock()
	defer v.mu.Unlock()
	return Standing{Drain: v.drain, Running: v.notes != nil || v.resuming, Forced: v.forced}
}

func (v *view) setForced(forced bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.forced != forced {
		v.forced = forced
		v.changed.Wake()
	}
}

// setPlan starts a new drain if notes are new.
func (v *view) setPlan(plan api.Drain, notes *step.Notes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if notes == v.notes {
		plan.Steps = v.drain.Steps
	}
	v.drain, v.notes, v.resuming = plan, notes, false
	v.changed.Wake()
}

func (v *view) setSteps(steps []api.Step) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.EqualFunc(steps, v.drain.Steps, func(a, b api.Step) bool { return a.State == b.State && a.Text == b.Text }) {
		v.changed.Wake()
	}
	v.drain.Steps = steps
}

func (v *view) end(result api.Drain) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drain, v.notes, v.resuming = result, nil, false
	v.changed.Wake()
}

func (v *view) current() (api.Drain, bool) {
	v.mu.Lock()
	drain, notes := v.drain, v.notes
	v.mu.Unlock()
	if notes == nil {
		return api.Drain{}, false
	}
	drain.Notes = notes.Lines()
	return drain, true
}
