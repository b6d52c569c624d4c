package drain

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Options are what a Drainer works with.
type Options struct {
	// NewParts makes no call that blocks. The parts call changed to wake the steps, and stop with ctx.
	NewParts func(ctx context.Context, notes *step.Notes, changed func()) Parts
	// Timeout is the longest that a drain for this trigger may take.
	Timeout func(trigger.Source) time.Duration
	// Exempt says why this node is not to be drained, or returns nothing.
	Exempt func() string
	// Lifted says which of the marks that a drain rests on has gone from the Node, or returns nothing.
	Lifted func(api.Drain) string
	// AfterReboot returns once a node that has booted can forward traffic, or when its ctx ends.
	AfterReboot func(context.Context)
	Journal     *journal.Journal
	Boot        string
	// Uptime is journal.Uptime.
	Uptime func() time.Duration
	Log    *slog.Logger
}

// Observer hears of the moments of a drain that must not be missed. Only Ended may block, and only until its ctx ends.
type Observer interface {
	// Planned is called at the start, and whenever the deadline changes.
	Planned(drain api.Drain)
	// Ended is called before the machine is released.
	Ended(ctx context.Context, drain api.Drain)
	Undone()
}

// Drainer turns notices into one drain at a time. It is a trigger.Renewer.
type Drainer struct {
	options Options
	inbox   chan func(context.Context)
	// exited is closed once Run has returned.
	exited chan struct{}
	// noticed is closed by the first notice.
	noticed   chan struct{}
	onNotice  sync.Once
	published published

	// The rest belongs to the goroutine in Run.
	observers []Observer
	notices   notices
	state     journal.Drain
	session   *session
	job       *job
	// lastStopped is closed once no step of the latest job is running.
	lastStopped <-chan struct{}
	// failSafe releases the machine at the deadline even if that goroutine is stuck.
	failSafe *time.Timer
}

// New returns a Drainer that takes notices at once, and acts on them in Run.
func New(options Options) *Drainer {
	nothingRuns := make(chan struct{})
	close(nothingRuns)
	d := &Drainer{
		options: options, inbox: make(chan func(context.Context), 256), exited: make(chan struct{}),
		noticed: make(chan struct{}), notices: notices{}, lastStopped: nothingRuns,
	}
	d.published.snapshot = recalled(options.Journal.Record(), options.Boot)
	return d
}

// Notify implements trigger.Inbox.
func (d *Drainer) Notify(n trigger.Notice) {
	d.postNotice(func(ctx context.Context) { d.join(ctx, n) })
}

// Withdraw implements trigger.Inbox.
func (d *Drainer) Withdraw(source trigger.Source) {
	d.post(func(ctx context.Context) { d.withdraw(ctx, source) })
}

// Release ends the running drain's waiting now, and lets go of whatever holds the machine.
// why completes "the drain was cut short, as ...". It reports whether a drain was running.
func (d *Drainer) Release(why string) bool {
	running := d.Snapshot().Active()
	d.post(func(context.Context) {
		if d.draining() {
			d.session.notes.Add("the drain was cut short, as " + why)
			d.notices.hurry(time.Now().Add(releaseWithin))
			d.replan()
		}
	})
	return running
}

func (d *Drainer) post(handle func(context.Context)) {
	select {
	case d.inbox <- handle:
	case <-d.exited:
	}
}

// postNotice first checks the marks, as a notice must not rest on a drain that no longer stands.
func (d *Drainer) postNotice(handle func(context.Context)) {
	d.onNotice.Do(func() { close(d.noticed) })
	d.Recheck("")
	d.post(handle)
}

// Run owns the drain's state until ctx ends. Ending it undoes nothing: the next agent resumes.
func (d *Drainer) Run(ctx context.Context, observers ...Observer) {
	defer close(d.exited)
	d.observers = observers
	d.awaitBoot(ctx)
	d.resume(ctx)
	for ctx.Err() == nil {
		var ended <-chan []api.Step
		if d.job != nil {
			ended = d.job.ended
		}
		select {
		case handle := <-d.inbox:
			handle(ctx)
		case steps := <-ended:
			j := d.job
			d.job = nil
			if ctx.Err() == nil {
				d.finish(ctx, j, steps)
			}
		case <-ctx.Done():
		}
	}
	d.stopJob()
	d.stopFailSafe()
}

func (d *Drainer) draining() bool { return d.job != nil && !d.job.undoing }

// closing means that the running drain has stopped waiting, which more time would not take back.
func (d *Drainer) closing() bool {
	return d.draining() && step.Passed(d.session.deadlines().CloseBy())
}

func (d *Drainer) tentative() bool { return d.draining() && d.session.deadlines().Tentative }

func (d *Drainer) queueing() bool { return d.draining() && d.session.known().queueing() }

// resume goes on with a drain of this boot. The triggers will say whether it is still wanted.
func (d *Drainer) resume(ctx context.Context) {
	earlier := d.options.Journal.Record().Drain
	if !earlier.StandsIn(d.options.Boot) {
		d.undo(ctx)
		return
	}
	d.state = *earlier
	// The journal's times count from when it was saved, as the clock may have been set since.
	now := time.Now()
	nowByJournal := earlier.Saved.Add(d.options.Uptime() - earlier.Uptime)
	d.state.Started = now.Add(earlier.Started.Sub(nowByJournal))
	for _, n := range earlier.Notices {
		n.Deadline = now.Add(n.Deadline.Sub(nowByJournal))
		d.notices[n.Source] = held{Notice: n, answered: slices.Contains(earlier.Answered, n.Source)}
	}
	if !earlier.Ended {
		d.options.Log.Info("resuming the drain from the journal")
		d.drain(ctx)
	} else if earlier.Final {
		d.openSession(ctx)
		d.session.Pods.KeepMarks()
	}
}

func (d *Drainer) join(ctx context.Context, n trigger.Notice) {
	if j := d.job; n.Forced && (d.closing() || d.queueing() || d.tentative()) && !d.notices.anyForced() {
		// Too late to join: the machine would go with the pods that a budget kept here still running,
		// or with its time spent on waiting for a turn or for another tool.
		d.finish(ctx, j, d.stopJob())
	}
	wasTentative, leftPodsOut := d.tentative(), d.notices.leavePodsOut()
	isNew := d.notices.add(n, d.options.Timeout(n.Source))
	switch {
	case wasTentative && !n.Tentative:
		d.options.Log.Info("the drain goes on in full", "trigger", n.Source, "reason", n.Reason)
		d.state.Started = time.Now()
		d.notices.renewTentative(d.options.Timeout)
		d.drain(ctx)
	case d.draining() && d.notices[n.Source].answered:
		release([]trigger.Notice{n}) // an earlier drain has answered this notice, while its trigger could not be released
	case d.draining():
		if isNew {
			d.options.Log.Info("another trigger joins the drain", "trigger", n.Source, "reason", n.Reason)
		}
		d.replan()
		if isNew && leftPodsOut && !d.closing() {
			d.drain(ctx) // this trigger wants every pod moved, and the pods' step may have ended
		}
	case d.state.Ended && (d.state.Final || !isNew):
		if isNew {
			d.options.Log.Info("releasing at once, as the node has been drained", "trigger", n.Source, "reason", n.Reason)
		}
		d.notices.markAnswered()
		d.save()
		release([]trigger.Notice{n})
	default:
		d.state = journal.Drain{Boot: d.options.Boot, Started: time.Now(), DrainedAt: d.state.DrainedAt, Follows: d.state.Ended && n.Forced}
		d.drain(ctx)
	}
}

func (d *Drainer) withdraw(ctx context.Context, source trigger.Source) {
	if _, ok := d.notices[source]; !ok {
		return
	}
	delete(d.notices, source)
	d.options.Log.Info("a trigger was withdrawn", "trigger", source)
	d.state.Final = d.state.Final && d.notices.anyForced()
	if d.draining() && len(d.notices) > 0 {
		d.notices.renewIfAllAnswered(d.options.Timeout)
		if d.closing() && !step.Passed(d.notices.deadlines(d.state.Started).CloseBy()) {
			d.drain(ctx)
		} else {
			d.replan()
		}
		return
	}
	if d.draining() {
		d.stopFailSafe()
		cancelled := d.job.report
		cancelled.Steps, cancelled.Outcome = d.stopJob(), api.Cancelled
		d.conclude(ctx, cancelled)
	}
	d.save()
	if len(d.notices) == 0 {
		d.undo(ctx)
	}
}

func (d *Drainer) showNotices(s *Snapshot) {
	s.Notices, s.Forced, s.NeedsUndo = d.notices.list(), d.notices.anyForced(), true
}

func (d *Drainer) save() {
	state, now := d.state, time.Now()
	// Counting from now writes each moment as today's clock would show it.
	state.Saved, state.Uptime, state.Started = now, d.options.Uptime(), now.Add(state.Started.Sub(now))
	d.publish(d.showNotices)
	state.Notices, state.Answered = nil, nil
	for _, n := range d.notices.byDeadline() {
		n.Release, n.Deadline = nil, now.Add(n.Deadline.Sub(now))
		state.Notices = append(state.Notices, n.Notice)
		if n.answered {
			state.Answered = append(state.Answered, n.Source)
		}
	}
	d.options.Journal.Update(func(r *journal.Record) { r.Drain = &state })
}
