package agent

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/telemetry/metrics"
	"github.com/nodeagent/nodeagent/internal/telemetry/outcome"
	"github.com/nodeagent/nodeagent/internal/telemetry/wall"
	"github.com/nodeagent/nodeagent/internal/telemetry/webhook"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// remindEvery separates the lines to terminals in one shutdown.
const remindEvery = time.Minute

type signalState struct {
	once    sync.Once
	board   *outcome.Store
	webhook *webhook.Sender

	// announced lasts from a drain's start to its end, so that a new deadline is no new start.
	announced        atomic.Bool
	drains, failures metrics.Tally
}

// signalling sets up on first use, as a drain may begin before runSignals does.
func (a *agent) signalling() *signalState {
	s := &a.signals
	s.once.Do(func() {
		// An earlier agent has announced the drain that this one resumes.
		earlier := a.journal.Record().Drain
		s.announced.Store(earlier != nil && !earlier.Ended && len(earlier.Notices) > 0 && earlier.Boot == a.boot)
		s.board = outcome.NewStore(a.Client, a.Namespace, a.Node, a.Log)
		s.webhook = webhook.New(a.Config.Webhook, func(message webhook.Message, err error) {
			s.failures.Add(metrics.SignalWebhook)
			a.Log.Warn("the webhook was not delivered", "event", message.Event, "cause", err)
		})
	})
	return s
}

func (a *agent) runSignals(ctx context.Context) {
	s := a.signalling()
	var background sync.WaitGroup
	defer background.Wait()
	if address := a.Config.Metrics.Listen; address != "" && address != a.Config.Listen {
		background.Go(func() { metrics.Serve(ctx, address, a.serveMetrics, a.Log) })
	}
	if err := s.webhook.Check(); err != nil {
		a.Log.Warn("the webhook will not be delivered", "cause", err)
	}
	if a.Config.ObserveOnly {
		return
	}
	background.Go(func() { s.board.Run(ctx) })
	background.Go(func() { a.tellTerminals(ctx) })
	// The machine may have gone before its outcome got out.
	if last := a.journal.Record().Last; last != nil {
		a.postOutcome(ctx, *last, func() {})
	}
}

func (a *agent) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	s := a.signalling()
	state := metrics.State{
		Node: a.Node, Version: a.Version, Protection: a.protection(), OutOfService: a.draining.Load(),
		Drains: s.drains.Counts(), Failures: s.failures.Counts(), Recent: s.board.Recent(),
	}
	state.Drain, _ = a.drainer.Current()
	if !state.OutOfService {
		s.board.Scraped()
	}
	w.Header().Set("Content-Type", metrics.ContentType)
	_, _ = w.Write(state.Page())
}

func (a *agent) signalPlanned(drain api.Drain) {
	s := a.signalling()
	if s.announced.Swap(true) {
		return
	}
	s.board.StepDown()
	go s.board.Prune(context.Background()) // each of its few calls has a deadline
	s.webhook.Send(webhook.Started(a.Node, drain))
}

func (a *agent) signalEnded(ctx context.Context, drain api.Drain) {
	s := a.signalling()
	s.announced.Store(false)
	s.drains.Add(string(drain.Outcome))
	s.webhook.Send(webhook.Ended(a.Node, drain))
	tried := make(chan struct{})
	go a.postOutcome(context.WithoutCancel(ctx), drain, func() { close(tried) })

	s.webhook.Flush(ctx)
	select {
	case <-tried:
	case <-ctx.Done():
	}
}

func (a *agent) postOutcome(ctx context.Context, drain api.Drain, tried func()) {
	s := a.signalling()
	if err := s.board.Save(ctx, outcome.Of(a.Node, drain), tried); err != nil && ctx.Err() == nil {
		s.failures.Add(metrics.SignalOutcome)
		a.Log.Warn("the drain's outcome was not stored, so only this node's metrics show it", "cause", err)
	}
}

func (a *agent) tellTerminals(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.drainer.Changed()
		if _, running := a.drainer.Current(); running {
			a.tellTerminalsOfDrain(ctx)
		} else {
			step.Pause(ctx, changed, time.Hour)
		}
	}
}

// tellTerminalsOfDrain looks each second: the steps need a moment to say what they wait for, and a
// shutdown may join a drain without changing it.
func (a *agent) tellTerminalsOfDrain(ctx context.Context) {
	var reminder step.Pace
	for warned := false; step.Pause(ctx, nil, time.Second); {
		drain, running := a.drainer.Current()
		if !running {
			return
		}
		if !a.drainHoldsShutdown(drain) || !reminder.Due(remindEvery) {
			continue
		}
		if err := wall.Send(ctx, wall.Held(a.Node, a.RunDir, drain)); err != nil && !warned && ctx.Err() == nil {
			warned = true
			a.signals.failures.Add(metrics.SignalTerminals)
			a.Log.Info("logged-in users were not told of the drain", "cause", err)
		}
	}
}

func (a *agent) drainHoldsShutdown(drain api.Drain) bool {
	if drain.Trigger == trigger.Shutdown {
		return true
	}
	state := a.journal.Record().Drain
	return state != nil && slices.ContainsFunc(state.Notices, func(n trigger.Notice) bool { return n.Source == trigger.Shutdown })
}
