package drain

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// settleTimeout is how long an undo lets a half-moved pod finish its move.
	settleTimeout = 3 * time.Minute
	// reportTimeout is how long the machine may be held for the result to be sent.
	reportTimeout = time.Second
	// releaseWithin is what a drain that is cut short still gets, to give pods back and close flows.
	releaseWithin = 2 * time.Second
	// stuckAfter is how long a drain waits for a cancelled step of the job before it.
	stuckAfter = 2 * time.Second
)

// job is a run of one of the two sequences.
type job struct {
	undoing bool
	report  api.Drain
	cancel  context.CancelFunc
	ended   chan []api.Step
	// stopped is closed once no step is running.
	stopped chan struct{}
}

func (d *Drainer) openSession(ctx context.Context) {
	d.closeSession()
	ctx, end := context.WithCancel(ctx)
	notes, wake := &step.Notes{Log: d.options.Log}, new(step.Signal)
	d.session = newSession(d.options.NewParts(ctx, notes, wake.Wake), notes, wake)
	d.session.end = end
	if details := d.session.Details; details != nil {
		d.publish(func(s *Snapshot) { s.IsLeaving = details.IsLeaving })
	}
}

func (d *Drainer) closeSession() {
	if d.session != nil {
		d.session.end()
		d.session = nil
	}
}

// start runs a sequence once the steps of the last one have stopped, so that no late write of one
// can land on top of the other's. It waits for them no longer than patience.
func (d *Drainer) start(ctx context.Context, j *job, r *runner, patience time.Duration) {
	ctx, j.cancel = context.WithCancel(ctx)
	j.ended, j.stopped = make(chan []api.Step, 1), make(chan struct{})
	previous := d.lastStopped
	d.job, d.lastStopped = j, j.stopped
	go func() {
		defer close(j.stopped)
		defer j.cancel()
		step.Pause(ctx, previous, patience)
		steps, awaitSteps := r.run(ctx)
		j.ended <- steps
		awaitSteps()
		<-previous
	}()
}

func (d *Drainer) stopJob() []api.Step {
	j := d.job
	if j == nil {
		return nil
	}
	d.job = nil
	j.cancel()
	return <-j.ended
}

func (d *Drainer) drain(ctx context.Context) {
	d.stopJob()
	d.openSession(ctx)
	j := &job{report: api.Drain{Started: d.state.Started}}
	d.job = j
	go d.session.peerCache.refresh(ctx) // the first steps need them, and the journal takes as long
	d.replan()
	d.options.Log.Info("draining the node", "trigger", j.report.Trigger, "reason", j.report.Reason,
		"within", time.Until(j.report.Deadline).Round(time.Second).String())

	r := &runner{session: d.session, entries: d.session.leave(), log: d.options.Log, longestBackOff: 2 * time.Second}
	r.progressed = d.onProgress(d.session)
	if why := d.options.Exempt(); why != "" {
		d.session.notes.Add("not draining, as " + why)
		r.entries = nil
	} else if d.closing() {
		d.session.notes.Add("not draining, as no time is left before the deadline")
	} else if d.session.movesNoPods {
		d.session.notes.Add("the pods stay, as " + podsMoveOff)
		r.entries = withoutPods(r.entries)
	}
	d.start(ctx, j, r, min(stuckAfter, time.Until(j.report.Deadline)/10))
	go d.sampleProgress(r.session, j.stopped)
}

// replan passes the notices' deadline on to the steps.
func (d *Drainer) replan() {
	deadlines, list := d.notices.deadlines(d.state.Started), d.notices.list()
	deadlines.DrainedAt = d.state.DrainedAt
	d.stopFailSafe()
	d.failSafe = time.AfterFunc(time.Until(deadlines.Deadline), func() { release(list) })
	d.session.setDeadlines(deadlines)
	if r := &d.job.report; !r.Deadline.Equal(deadlines.Deadline) || r.Trigger != list[0].Source {
		r.Trigger, r.Reason, r.Deadline = list[0].Source, list[0].Reason, deadlines.Deadline
		exempt := d.options.Exempt() != ""
		d.publish(func(s *Snapshot) {
			d.showNotices(s)
			steps := s.Drain.Steps
			if s.Drain = *r; d.published.notes == d.session.notes {
				s.Drain.Steps = steps
			}
			s.Running, s.Resuming, s.OutOfService, d.published.notes = true, false, !exempt, d.session.notes
		})
		for _, o := range d.observers {
			o.Planned(*r)
		}
	}
	d.save() // last, as a slow disk must not keep the deadline from anybody
}

func (d *Drainer) stopFailSafe() {
	if d.failSafe != nil {
		d.failSafe.Stop()
	}
}

func (d *Drainer) finish(ctx context.Context, j *job, steps []api.Step) {
	if j.undoing {
		d.finishUndo()
		return
	}
	forced := d.session.deadlines().Forced
	entries := d.closeLedger(steps)
	j.report.Steps, j.report.Outcome, j.report.Ledger = steps, outcome(steps, entries, forced), entries[:min(len(entries), reportedEntries)]
	// If this drain had no time to start its first step or its last, the next trigger gets a drain of its own.
	cutShort := len(steps) > 0 && (steps[0].Started.IsZero() || steps[len(steps)-1].Started.IsZero())
	d.state.Ended, d.state.Final = true, forced && !cutShort
	if j.report.Outcome == api.Drained {
		d.state.DrainedAt = time.Now()
	}
	d.notices.markAnswered()
	d.save()
	d.conclude(ctx, j.report)
	release(d.notices.list())
	d.stopFailSafe()
}

func (d *Drainer) conclude(ctx context.Context, result api.Drain) {
	result.Ended, result.Notes = time.Now(), append(d.logProblems(result.Ledger), d.session.notes.Lines()...)
	var history api.History
	d.options.Journal.Update(func(r *journal.Record) {
		if d.state.Follows && r.Last != nil {
			result.After = new(r.Last.Joined())
		}
		history = r.History.With(result)
		r.Last, r.History = &result, history
	})
	d.publish(func(s *Snapshot) { s.History = history })
	d.publishEnd(result)
	level := slog.LevelInfo
	if result.Outcome == api.Incomplete || result.Outcome == api.Failed {
		level = slog.LevelWarn
	}
	d.options.Log.Log(ctx, level, "the drain has ended: "+result.Summary(), "outcome", result.Outcome)
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var all sync.WaitGroup
	defer all.Wait()
	endTurn, deadlines := d.session.Turns.Pass, d.session.deadlines()
	if deadlines.ComesBack() && (result.Outcome == api.Drained || result.Outcome == api.Incomplete && deadlines.Forced) {
		endTurn = func(ctx context.Context) { d.session.Turns.Keep(ctx, !deadlines.PowersOff) }
	}
	all.Go(func() { endTurn(ctx) })
	for _, o := range d.observers {
		all.Go(func() { o.Ended(ctx, result) })
	}
}
