// Package telemetry tells people and their tools about drains: by metrics, a webhook, and lines to terminals.
package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/telemetry/metrics"
	"github.com/nodeagent/nodeagent/internal/telemetry/outcome"
	"github.com/nodeagent/nodeagent/internal/telemetry/wall"
	"github.com/nodeagent/nodeagent/internal/telemetry/webhook"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// remindEvery separates the lines to terminals in one shutdown.
const remindEvery = time.Minute

// Options are what Telemetry works with.
type Options struct {
	Settings                         config.Config
	Client                           *kube.Client
	Node, Namespace, Version, RunDir string
	Drains                           *drain.Drainer
	Protection                       func(drain.Snapshot) api.Protection
	Log                              *slog.Logger
}

// Telemetry is a drain.Observer.
type Telemetry struct {
	Options
	outcomes *outcome.Store
	webhook  *webhook.Sender
	// announced lasts from a drain's start to its end, so that a new deadline is no new start.
	announced        atomic.Bool
	drains, failures metrics.Tally
}

// New must come before the drainer runs.
func New(options Options) *Telemetry {
	t := &Telemetry{Options: options, outcomes: outcome.NewStore(options.Client, options.Namespace, options.Node, options.Log)}
	t.announced.Store(t.Drains.Snapshot().Resuming) // by an earlier agent
	t.webhook = webhook.New(t.Settings.Webhook, func(message webhook.Message, err error) {
		t.failures.Add(metrics.SignalWebhook)
		t.Log.Warn("the webhook was not delivered", "event", message.Event, "cause", err)
	})
	if err := t.webhook.Check(); err != nil {
		t.Log.Warn("the webhook will not be delivered", "cause", err)
	}
	return t
}

// ListenForScrapes serves the address in metrics.listen, if that is one of its own, until ctx ends.
func (t *Telemetry) ListenForScrapes(ctx context.Context) {
	if address := t.Settings.Metrics.Listen; address != "" && address != t.Settings.Listen {
		metrics.Serve(ctx, address, t.ServeMetrics, t.Log)
	}
}

// Run shares outcomes with the other agents and writes to terminals, until ctx ends.
func (t *Telemetry) Run(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() { t.outcomes.Run(ctx) })
	all.Go(func() { t.Drains.Changed().Follow(ctx, func() bool { return t.tellTerminals(ctx) }) })
	// The machine may have gone before its outcome got out.
	if last := t.Drains.Snapshot().Last; last != nil {
		t.saveOutcome(ctx, *last, func() {})
	}
}

// ServeMetrics answers a scrape.
func (t *Telemetry) ServeMetrics(w http.ResponseWriter, _ *http.Request) {
	snapshot := t.Drains.Snapshot()
	state := metrics.State{
		// The lock's state alone, so that a machine on its way out fires no alert.
		Protection: t.Protection(drain.Snapshot{}),
		Node:       t.Node, Version: t.Version, OutOfService: snapshot.OutOfService,
		Drains: t.drains.Counts(), Failures: t.failures.Counts(), Recent: t.outcomes.Recent(),
	}
	if snapshot.Active() {
		state.Drain = snapshot.Drain
	}
	if !state.OutOfService {
		t.outcomes.Scraped()
	}
	w.Header().Set("Content-Type", metrics.ContentType)
	_, _ = w.Write(state.Page())
}

// Planned implements drain.Observer.
func (t *Telemetry) Planned(drain api.Drain) {
	if t.announced.Swap(true) {
		return
	}
	t.outcomes.StepDown()
	go t.outcomes.Prune(context.Background()) // each of its few calls has a deadline
	t.webhook.Send(webhook.Started(t.Node, drain))
}

// Ended implements drain.Observer.
func (t *Telemetry) Ended(ctx context.Context, drain api.Drain) {
	t.announced.Store(false)
	t.drains.Add(string(drain.Outcome))
	t.webhook.Send(webhook.Ended(t.Node, drain))
	tried := make(chan struct{})
	go t.saveOutcome(context.WithoutCancel(ctx), drain, func() { close(tried) })
	t.webhook.Flush(ctx)
	step.Pause(ctx, tried, time.Hour)
}

// Undone implements drain.Observer.
func (*Telemetry) Undone() {}

func (t *Telemetry) saveOutcome(ctx context.Context, drain api.Drain, tried func()) {
	if err := t.outcomes.Save(ctx, outcome.Of(t.Node, drain), tried); err != nil && ctx.Err() == nil {
		t.failures.Add(metrics.SignalOutcome)
		t.Log.Warn("the drain's outcome was not stored, so only this node's metrics show it", "cause", err)
	}
}

// tellTerminals returns once no drain runs, and false if ctx has ended. Its first line comes after a
// second, as the steps need a moment to say what they wait for.
func (t *Telemetry) tellTerminals(ctx context.Context) bool {
	var reminder step.Pace
	for warned := false; t.Drains.Snapshot().Active() && step.Pause(ctx, nil, time.Second); {
		s := t.Drains.Snapshot()
		if !s.Active() || !s.HeldBy(trigger.Shutdown) || !reminder.Due(remindEvery) {
			continue
		}
		if err := wall.Send(ctx, wall.Held(t.Node, t.RunDir, s.Drain)); err != nil && !warned && ctx.Err() == nil {
			warned = true
			t.failures.Add(metrics.SignalTerminals)
			t.Log.Info("logged-in users were not told of the drain", "cause", err)
		}
	}
	return ctx.Err() == nil
}
