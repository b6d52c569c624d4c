// Package metadata polls a cloud's instance metadata service for notices.
package metadata

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// warnAfter is how many reads in a row must fail before the log says so.
const warnAfter = 3

// Poller reads one path of the metadata again and again.
type Poller struct {
	// Cloud and Path are for the log.
	Cloud, Path string
	Log         *slog.Logger
	// Read may be a long poll. It has a deadline of its own.
	Read func(context.Context) ([]byte, error)
	// Reads start at multiples of Every after Origin. Pollers that share an Origin wake the process together.
	Every  time.Duration
	Origin time.Time
}

// Poll hands each answer to handle until ctx ends, and skips reads that fail.
// An error from handle means that the answer is malformed, which is logged once.
func (p Poller) Poll(ctx context.Context, handle func(body []byte) error) {
	var malformed []byte
	for failures := 0; ; {
		next := p.Origin.Add(time.Since(p.Origin).Truncate(p.Every) + p.Every)
		switch body, err := p.Read(ctx); {
		case ctx.Err() != nil:
			return
		case err != nil:
			if failures++; failures == warnAfter {
				p.Log.Warn("cannot see notices from "+p.Cloud, "err", err)
			}
		default:
			if failures >= warnAfter {
				p.Log.Info("can see notices from "+p.Cloud+" again", "path", p.Path)
			}
			failures = 0
			if err := handle(body); err != nil && (malformed == nil || !bytes.Equal(body, malformed)) {
				malformed = append([]byte{}, body...)
				p.Log.Warn("ignoring a malformed notice", "path", p.Path, "err", err, "body", fmt.Sprintf("%.200s", body))
			}
		}
		if !step.Pause(ctx, nil, time.Until(next)) {
			return
		}
	}
}

// Trigger asks for a drain for as long as a path holds a notice.
type Trigger struct {
	Poller
	Source trigger.Source
	// Parse returns nil when no drain is wanted. It may return a notice beside an error about the rest of the body.
	Parse func(ctx context.Context, body []byte) (*trigger.Notice, error)
}

// Watch tells the inbox of the first answer, and then of each change in the notice's reason.
func (t *Trigger) Watch(ctx context.Context, inbox trigger.Inbox) {
	told, lastReason := false, ""
	t.Poll(ctx, func(body []byte) error {
		notice, err := t.Parse(ctx, body)
		switch {
		case notice != nil && notice.Reason != lastReason:
			told, lastReason = true, notice.Reason
			notice.Source = t.Source
			inbox.Notify(*notice)
		case notice == nil && err == nil && (!told || lastReason != ""):
			told, lastReason = true, ""
			inbox.Withdraw(t.Source)
		}
		return err
	})
}
