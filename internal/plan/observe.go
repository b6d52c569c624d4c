package plan

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	// A new DaemonSet starts on all nodes at once, and each plan lists the Services and the balancers.
	// So beyond the first few nodes, a cluster makes one plan at start-up in each startSpacing.
	promptNodes  = 3
	startSpacing = 10 * time.Second
	retryAfter   = time.Minute
	// A trigger that comes and goes must not use up the cloud's rate limit, which all nodes share.
	planBurst   = 10
	planSpacing = time.Minute
	// eventLimit keeps an Event readable. The log has every risk.
	eventLimit = 1000
)

// ObserveOnlyInbox takes the drainer's place in an agent that only observes. It reports what each notice would have led to.
type ObserveOnlyInbox struct {
	Plan       func(context.Context, trigger.Notice) (api.Plan, error)
	CountNodes func(context.Context) (int, error)
	// Event puts an Event on the Node.
	Event func(kind, reason, message string)
	Log   *slog.Logger

	ctx  context.Context
	pace *rate.Limiter

	mu sync.Mutex
	// reported has the reason of each notice that stands.
	reported map[trigger.Source]string
	// onShutdown is the plan from start-up.
	onShutdown *api.Plan
}

// Start returns the inbox, which works until ctx ends.
func (o *ObserveOnlyInbox) Start(ctx context.Context) trigger.Renewer {
	o.ctx, o.pace, o.reported = ctx, rate.NewLimiter(rate.Every(planSpacing), planBurst), map[trigger.Source]string{}
	go o.planAhead()
	return o
}

// planAhead is for a power-off, which leaves no time to plan when nobody holds it.
func (o *ObserveOnlyInbox) planAhead() {
	for backoff := (step.Backoff{First: retryAfter, Longest: time.Hour}); ; backoff.Wait(o.ctx) {
		nodes, err := o.CountNodes(o.ctx)
		if !step.Pause(o.ctx, nil, rand.N(time.Duration(max(nodes-promptNodes, 0))*startSpacing+1)) {
			return
		}
		var plan api.Plan
		if err == nil {
			plan, err = o.Plan(o.ctx, trigger.Notice{Source: trigger.Shutdown, Forced: true})
		}
		if err == nil {
			o.mu.Lock()
			o.onShutdown = &plan
			o.mu.Unlock()
			o.report("Observing", "On a power-off", trigger.Shutdown, plan)
			return
		}
		if o.ctx.Err() == nil {
			o.Log.Warn("observing only: what a power-off would lead to is not known yet", "cause", err)
		}
	}
}

// Notify implements trigger.Inbox.
func (o *ObserveOnlyInbox) Notify(n trigger.Notice) {
	if n.Release != nil {
		defer n.Release()
	}
	o.mu.Lock()
	reason, repeat := o.reported[n.Source]
	o.reported[n.Source] = n.Reason
	ahead := o.onShutdown
	o.mu.Unlock()
	if repeat && reason == n.Reason {
		return
	}
	o.Log.Info("observing only: a drain would start now", "trigger", n.Source, "reason", n.Reason)
	lead := "As " + n.Reason
	if n.Source == trigger.Shutdown && ahead != nil {
		o.report("WouldDrain", fmt.Sprintf("%s, and by a plan from %s ago", lead, time.Since(ahead.Made).Round(time.Second)), n.Source, *ahead)
		return
	}
	if !o.pace.Allow() {
		o.Log.Warn("observing only: no plan is made, as triggers come too often", "trigger", n.Source)
		return
	}
	go func() {
		switch plan, err := o.Plan(o.ctx, n); {
		case err == nil:
			o.report("WouldDrain", lead, n.Source, plan)
		case o.ctx.Err() == nil:
			o.Log.Warn("observing only: what the drain would do is not known", "trigger", n.Source, "cause", err)
			o.Event(corev1.EventTypeWarning, "WouldDrain", fmt.Sprintf("%s, the agent would drain the node, but cannot say how: %.600s", lead, err))
		}
	}()
}

// Renew implements trigger.Renewer.
func (o *ObserveOnlyInbox) Renew(_ context.Context, n trigger.Notice) { o.Notify(n) }

// Withdraw implements trigger.Inbox.
func (o *ObserveOnlyInbox) Withdraw(source trigger.Source) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, stands := o.reported[source]; stands {
		delete(o.reported, source)
		o.Log.Info("observing only: a trigger was withdrawn", "trigger", source)
	}
}

func (o *ObserveOnlyInbox) report(reason, lead string, source trigger.Source, plan api.Plan) {
	kind, message, risks := corev1.EventTypeNormal, lead+", the agent would "+plan.Summary(), plan.AllRisks()
	if len(risks) > 0 {
		kind, message = corev1.EventTypeWarning, message+". Risks: "+step.List(risks)
	}
	o.Event(kind, reason, fmt.Sprintf("%.*s", eventLimit, message))
	log := o.Log.With("trigger", source)
	log.Info("observing only: would " + plan.Summary())
	for _, risk := range risks {
		log.Warn("observing only: a risk: " + risk)
	}
}
