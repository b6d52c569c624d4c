// Package shutdown is the trigger for a power-off or a reboot. It runs the lock of package inhibit by
// the settings and the Node, and says whether the node is protected.
package shutdown

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Lock is the agent's delay lock. It is a drain.Observer, for the keeper's sake.
type Lock struct {
	*inhibit.Shutdown
	// Changed is woken when Status changes.
	Changed step.Signal
	// Wanted is false for an agent that takes no lock.
	Wanted bool

	options   inhibit.Options
	triggerOn bool
}

// ErrNotYet means that the agent has not tried for the lock yet.
var ErrNotYet = errors.New("the shutdown lock is not held yet")

// NewLock takes no lock yet: Watch does.
func NewLock(options inhibit.Options, settings config.Config) *Lock {
	l := &Lock{options: options, triggerOn: settings.Triggers.Shutdown, Wanted: settings.Triggers.Shutdown && !settings.ObserveOnly}
	options.Observe, options.OnChange = settings.ObserveOnly, l.Changed.Wake
	l.Shutdown = inhibit.New(options)
	return l
}

// Run passes shutdowns on to the inbox until ctx ends.
func (l *Lock) Run(ctx context.Context, inbox trigger.Inbox, timeout time.Duration) {
	if l.Wanted {
		l.SetTimeout(timeout)
	} else if err := inhibit.StandDown(l.options.RunDir); err != nil {
		l.options.Log.Warn("the keeper may still hold a shutdown", "cause", err)
	}
	if l.triggerOn {
		l.Watch(ctx, inbox)
	} else {
		inbox.Withdraw(trigger.Shutdown)
	}
}

// Untried is false once the agent has the lock, knows why not, or wants none.
func (l *Lock) Untried() bool {
	status := l.Status()
	return l.Wanted && !status.Held && !status.Pending && status.Problem == ""
}

// ServeReady passes an agent that has tried for the lock and cannot have it: the other triggers
// work, and one node without logind must not stall every rollout. The Node's condition is the alarm.
func (l *Lock) ServeReady(w http.ResponseWriter, _ *http.Request) {
	switch status := l.Status(); {
	case l.Untried():
		http.Error(w, ErrNotYet.Error(), http.StatusServiceUnavailable)
	case l.Wanted && !status.Held && status.Problem != "":
		_, _ = io.WriteString(w, "ok, but logind will not hold a shutdown: "+status.Problem+"\n")
	default:
		_, _ = io.WriteString(w, "ok\n")
	}
}

// Planned implements drain.Observer.
func (l *Lock) Planned(drain api.Drain) { l.PublishDeadline(drain.Deadline) }

// Ended implements drain.Observer.
func (l *Lock) Ended(context.Context, api.Drain) { l.PublishDeadline(time.Time{}) }

// Undone implements drain.Observer.
func (*Lock) Undone() {}
