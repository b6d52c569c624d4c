package aws

import (
	"context"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	firstRetry   = time.Second
	longestRetry = 5 * time.Second
	// lastChances is how often to try a hook that is not active while the instance waits on some
	// hook. Auto Scaling gives one answer for "not yet" and "no longer".
	lastChances = 5
)

// departure holds the instance by its hook until the drain ends. It keeps nothing on disk: a
// restarted agent finds the same state in the metadata, and starts another.
type departure struct {
	hook
	log       *slog.Logger
	inbox     trigger.Inbox
	notice    trigger.Notice
	began     time.Time
	announced bool
	// released ends with the drain.
	released context.Context
	logged   map[string]bool
}

func newDeparture(l *lifecycle, inbox trigger.Inbox, to heading) *departure {
	released, release := context.WithCancel(context.Background())
	d := &departure{
		hook: hook{client: l.client, name: l.hookName}, log: l.log, inbox: inbox,
		began: time.Now(), released: released, logged: map[string]bool{},
	}
	d.notice = trigger.Notice{
		Source:    trigger.LifecycleHook,
		Reason:    "Auto Scaling is terminating the instance",
		Forced:    true,
		Permanent: to != toWarmPool,
		// Nothing tells a replacement from a scale-in, and expecting one in vain costs only time.
		Replaced: to == terminating,
		Release:  release,
	}
	if to == toWarmPool {
		d.notice.Reason = "Auto Scaling is returning the instance to its warm pool"
	}
	return d
}

func (d *departure) announce() {
	d.announced = true
	d.inbox.Notify(d.notice)
}

// limit brings the deadline closer.
func (d *departure) limit(timeout time.Duration, from time.Time) {
	deadline := from.Add(timeout - margin)
	if !d.notice.Deadline.IsZero() && !deadline.Before(d.notice.Deadline) {
		return
	}
	if d.notice.Deadline = deadline; d.announced {
		d.announce()
	}
}

func (d *departure) run(ctx context.Context) {
	ctx = awsclient.Urgent(ctx)
	if !d.findGroup(ctx) {
		return
	}
	switch exists, err := d.describe(ctx); {
	case err != nil:
		d.failed(ctx, err) // The hook may be there all the same.
	case !exists:
		if d.announced {
			d.log.Warn("the Auto Scaling group has no termination hook of this name, so only the shutdown lock can hold the instance", "group", d.group, "hook", d.name)
		}
		return
	default:
		d.limit(d.longest, d.began)
	}
	if !d.announced {
		// A new instance enters the warm pool without the termination hook, so an active hook shows that this one was in service.
		if !d.whenActive(ctx, d.heartbeat) {
			return
		}
		d.announce()
	}
	d.hold(ctx)
	if ctx.Err() != nil {
		return
	}
	if d.whenActive(ctx, d.complete) {
		d.log.Info("completed the lifecycle hook", "group", d.group, "hook", d.name)
	} else if ctx.Err() == nil {
		d.log.Info("the lifecycle hook no longer holds the instance", "group", d.group, "hook", d.name)
	}
}

func (d *departure) findGroup(ctx context.Context) bool {
	backoff := step.Backoff{First: firstRetry, Longest: 6 * longestRetry}
	for {
		member, err := d.client.Membership(ctx)
		if err == nil {
			d.group = member.Group
			return d.group != ""
		}
		d.failed(ctx, err)
		if !step.Pause(ctx, nil, awsclient.Jitter(backoff.Next())) {
			return false
		}
	}
}

// hold sends heartbeats until the drain ends. They fail harmlessly while the hook is not yet active.
func (d *departure) hold(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.released, cancel)()
	for renewed := d.began; ctx.Err() == nil; {
		sent, pause := time.Now(), d.heartbeatEvery()
		if err := d.heartbeat(ctx); err == nil || notActive(err) {
			renewed = sent
		} else {
			d.failed(ctx, err)
			if !awsclient.Denied(err) {
				pause = min(pause, longestRetry)
			} else if d.timeout > 0 {
				d.limit(d.timeout, renewed)
			}
		}
		step.Pause(ctx, nil, pause)
	}
}

// whenActive repeats a call on the hook until it succeeds, or the instance is past the hook.
func (d *departure) whenActive(ctx context.Context, call func(context.Context) error) bool {
	chances := lastChances
	backoff := step.Backoff{First: firstRetry, Longest: longestRetry}
	for {
		err := call(ctx)
		if err == nil {
			return true
		}
		if notActive(err) {
			var member awsclient.Membership
			member, err = d.client.Membership(ctx)
			if err == nil && waiting(member.State) && d.announced {
				chances--
			}
			if err == nil && pastHooks(member.State) || chances == 0 {
				return false
			}
		}
		wait := awsclient.Jitter(backoff.Next())
		if err != nil {
			d.failed(ctx, err)
		}
		if awsclient.Denied(err) {
			wait *= 6
		}
		if !step.Pause(ctx, nil, wait) {
			return false
		}
	}
}

func (d *departure) failed(ctx context.Context, err error) {
	if ctx.Err() == nil && !d.logged[err.Error()] {
		d.logged[err.Error()] = true
		d.log.Warn("a call about the lifecycle hook failed", "err", err)
	}
}
