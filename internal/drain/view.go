package drain

import (
	"slices"
	"sync"

	"github.com/nodeagent/nodeagent/internal/report"
	"github.com/nodeagent/nodeagent/internal/step"
)

// view is the running drain as others may read it, without waiting for the goroutine that owns it.
type view struct {
	changed step.Signal

	mu    sync.Mutex
	drain report.Drain
	notes *step.Notes // nil when none runs
}

func (v *view) begin(notes *step.Notes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drain, v.notes = report.Drain{}, notes
}

func (v *view) setPlan(plan report.Drain) {
	v.mu.Lock()
	defer v.mu.Unlock()
	plan.Steps = v.drain.Steps
	v.drain = plan
	v.changed.Wake()
}

func (v *view) setSteps(steps []report.Step) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.EqualFunc(steps, v.drain.Steps, func(a, b report.Step) bool { return a.State == b.State && a.Text == b.Text }) {
		v.changed.Wake()
	}
	v.drain.Steps = steps
}

func (v *view) end() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drain, v.notes = report.Drain{}, nil
	v.changed.Wake()
}

func (v *view) current() (report.Drain, bool) {
	v.mu.Lock()
	drain, notes := v.drain, v.notes
	v.mu.Unlock()
	if notes == nil || drain.Trigger == "" {
		return report.Drain{}, false
	}
	drain.Notes = notes.Lines()
	return drain, true
}
