package drain

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// awaitBoot keeps a node that has rebooted out of its balancers until it can forward. A notice ends the wait.
func (d *Drainer) awaitBoot(ctx context.Context) {
	if earlier := d.options.Journal.Record().Drain; earlier == nil || earlier.Boot == d.options.Boot {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		step.Pause(ctx, d.noticed, time.Hour)
		cancel()
	}()
	d.options.AfterReboot(ctx)
}

// Suspend shows an earlier agent's drain as failed, for an agent that has no settings and so will not Run.
func (d *Drainer) Suspend() {
	if earlier := d.options.Journal.Record().Drain; earlier != nil {
		shown := api.Drain{Reason: "the settings cannot be used", Started: earlier.Started, Ended: earlier.Started}
		shown = withFailure(shown, api.Failed, "settings", "the node stays as it is while its drain may be wanted")
		d.publish(func(s *Snapshot) { s.Drain, s.Running, s.Resuming, s.Forced = shown, false, false, false })
	}
}

// Undo takes the place of Run. It puts the node back whatever the journal's notices say, and returns
// once that is done or ctx has ended.
func (d *Drainer) Undo(ctx context.Context, observers ...Observer) error {
	defer close(d.exited)
	d.observers = observers
	d.publishEnd(api.Drain{})
	d.awaitBoot(ctx)
	if d.options.Journal.Record().Drain != nil {
		d.state.Boot = d.options.Boot
		d.save() // without the notices, or the next agent would resume the drain
	}
	d.undo(ctx)
	if <-d.job.ended; ctx.Err() != nil {
		return ctx.Err()
	}
	d.finishUndo()
	return nil
}

func (d *Drainer) undo(ctx context.Context) {
	d.stopFailSafe()
	d.publish(func(s *Snapshot) { s.Notices, s.Forced = nil, false })
	d.publishEnd(api.Drain{})
	d.state.Ended, d.state.Final, d.state.Follows, d.state.DrainedAt, d.state.Problems = false, false, false, time.Time{}, nil
	if d.session == nil {
		d.openSession(ctx)
	}
	now := time.Now()
	d.session.setDeadlines(step.Deadlines{Start: now, Deadline: now.Add(settleTimeout)})
	r := &runner{session: d.session, entries: d.session.comeBack(), log: d.options.Log, endless: true, longestBackOff: time.Minute}
	if record := d.options.Journal.Record(); record.Drain != nil || len(record.Removals) > 0 {
		d.options.Log.Info("putting the node back in service")
	} else {
		r.log = slog.New(slog.DiscardHandler) // an ordinary start, with nothing known to undo
	}
	d.start(ctx, &job{undoing: true}, r, settleTimeout)
}

func (d *Drainer) finishUndo() {
	d.closeSession()
	hadDrain := d.options.Journal.Record().Drain != nil
	if hadDrain {
		d.options.Journal.Update(func(r *journal.Record) { r.Drain, r.Recovering = nil, true })
	}
	d.publish(func(s *Snapshot) { s.OutOfService, s.NeedsUndo, s.IsLeaving = false, false, nil })
	if hadDrain {
		d.options.Log.Info("the node is back in service")
		for _, o := range d.observers {
			o.Undone()
		}
		debug.FreeOSMemory()
	}
}
