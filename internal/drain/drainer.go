package drain

import (
	"context"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/journal"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/report"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Options are what a Drainer works with.
type Options struct {
	// NewParts makes no call that blocks. The parts call changed to wake the steps, and stop with ctx.
	NewParts func(ctx context.Context, notes *step.Notes, changed func()) Parts
	// Timeout is the longest that a drain for this trigger may take.
	Timeout func(notice.Source) time.Duration
	// Exempt says why this node is not to be drained, or returns nothing.
	Exempt   func() string
	Journal  *journal.Journal
	Boot     string
	Observer Observer
	Log      *slog.Logger
}

// Observer hears of a drain's life. Only Ended may block, and only until its ctx ends.
type Observer interface {
	// Planned is called at the start, and whenever the deadline changes.
	Planned(drain report.Drain)
	// Ended is called before the machine is released.
	Ended(ctx context.Context, drain report.Drain)
	Undone()
}

// Drainer turns notices into one drain at a time. It is a notice.Inbox.
type Drainer struct {
	options Options
	inbox   chan func(context.Context)

	// The rest belongs to the goroutine in Run.
	notices notices
	state   journal.Drain
	session *session
	job     *job
	// lastStopped is closed once no step of the latest job is running.
	lastStopped <-chan struct{}
	// failSafe releases the machine at the deadline even if that goroutine is stuck.
	failSafe *time.Timer
}

// New returns a Drainer that takes notices at once, and acts on them in Run.
func New(options Options) *Drainer {
	return &Drainer{options: options, inbox: make(chan func(context.Context), 256), notices: notices{}}
}

// Notify implements notice.Inbox.
func (d *Drainer) Notify(n notice.Notice) {
	d.inbox <- func(ctx context.Context) { d.join(ctx, n) }
}

// Withdraw implements notice.Inbox.
func (d *Drainer) Withdraw(source notice.Source) {
	d.inbox <- func(ctx context.Context) { d.withdraw(ctx, source) }
}

// Run owns the drain's state until ctx ends. Ending it undoes nothing: the next agent resumes.
func (d *Drainer) Run(ctx context.Context) {
	d.resume(ctx)
	for {
		var ended <-chan []report.Step
		if d.job != nil {
			ended = d.job.ended
		}
		select {
		case handle := <-d.inbox:
			handle(ctx)
		case steps := <-ended:
			if ctx.Err() == nil {
				d.finish(ctx, steps)
			}
		case <-ctx.Done():
			d.stopJob()
			d.stopFailSafe()
			return
		}
	}
}

// resume goes on with a drain of this boot. The triggers will say whether it is still wanted.
func (d *Drainer) resume(ctx context.Context) {
	earlier := d.options.Journal.Record().Drain
	if earlier == nil || earlier.Boot != d.options.Boot || len(earlier.Notices) == 0 {
		d.undo(ctx)
		return
	}
	d.state = *earlier
	d.state.Started = time.Now().Add(-time.Since(earlier.Started))
	for _, n := range earlier.Notices {
		d.notices.add(n, time.Until(n.Deadline))
	}
	for _, source := range earlier.Answered {
		d.notices[source] = held{Notice: d.notices[source].Notice, answered: true}
	}
	if !earlier.Ended {
		d.options.Log.Info("resuming the drain from the journal")
		d.drain(ctx)
	}
}

func (d *Drainer) join(ctx context.Context, n notice.Notice) {
	isNew := d.notices.add(n, d.options.Timeout(n.Source))
	switch {
	case d.job != nil && !d.job.undoing:
		if isNew {
			d.options.Log.Info("another trigger joins the drain", "trigger", n.Source, "reason", n.Reason)
		}
		d.replan()
	case d.state.Ended && (d.state.Final || !isNew):
		if isNew {
			d.options.Log.Info("releasing at once, as the node has been drained", "trigger", n.Source, "reason", n.Reason)
		}
		d.notices.markAnswered()
		d.save()
		release([]notice.Notice{n})
	default:
		d.state = journal.Drain{Boot: d.options.Boot, Started: time.Now()}
		d.drain(ctx)
	}
}

func (d *Drainer) withdraw(ctx context.Context, source notice.Source) {
	if _, ok := d.notices[source]; !ok {
		return
	}
	delete(d.notices, source)
	d.options.Log.Info("a trigger was withdrawn", "trigger", source)
	draining := d.job != nil && !d.job.undoing
	if draining && len(d.notices) > 0 && !d.notices.byDeadline()[0].answered {
		d.replan()
		return
	}
	if draining && len(d.notices) > 0 {
		// Those that are left had their drain before, and get the time for another.
		for source, n := range d.notices {
			n.Deadline, n.answered = time.Now().Add(d.options.Timeout(source)), false
			d.notices[source] = n
		}
		d.replan()
		return
	}
	if draining {
		cancelled := d.job.report
		cancelled.Steps, cancelled.Outcome = d.stopJob(), report.Cancelled
		d.conclude(ctx, cancelled)
	}
	d.save()
	if len(d.notices) == 0 {
		d.undo(ctx)
	}
}

func (d *Drainer) save() {
	state := d.state
	state.Notices, state.Answered = nil, nil
	for _, n := range d.notices.byDeadline() {
		n.Release = nil
		state.Notices = append(state.Notices, n.Notice)
		if n.answered {
			state.Answered = append(state.Answered, n.Source)
		}
	}
	d.options.Journal.Update(func(r *journal.Record) { r.Drain = &state })
}
