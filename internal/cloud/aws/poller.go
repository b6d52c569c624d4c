package aws

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// blindAfter is how many reads in a row must fail before the log says so.
const blindAfter = 3

// poller reads one metadata path.
type poller struct {
	client *awsclient.Client
	log    *slog.Logger
	path   string
	every  time.Duration
	// origin is the same for all pollers, so that they wake the process once between them.
	origin time.Time
}

// poll hands each answer to look, whose error means that the answer is malformed. The body is nil
// when the path does not exist. A read that fails is no answer.
func (p poller) poll(ctx context.Context, look func(body []byte) error) {
	var malformed []byte
	for failures := 0; ; {
		next := p.origin.Add(time.Since(p.origin).Truncate(p.every) + p.every)
		body, err := p.client.Metadata(ctx, p.path)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !errors.Is(err, awsclient.ErrNoMetadata):
			if failures++; failures == blindAfter {
				p.log.Warn("cannot see notices from AWS", "err", err)
			}
		default:
			if failures >= blindAfter {
				p.log.Info("can see notices from AWS again", "path", p.path)
			}
			failures = 0
			if err := look(body); err != nil && (malformed == nil || !bytes.Equal(body, malformed)) {
				malformed = append([]byte{}, body...)
				p.log.Warn("ignoring a malformed notice", "path", p.path, "err", err, "body", fmt.Sprintf("%.200s", body))
			}
		}
		if !awsclient.Sleep(ctx, time.Until(next)) {
			return
		}
	}
}

// level is a trigger whose wish follows from the metadata and the time alone.
type level struct {
	poller
	source trigger.Source
	// judge returns nil when no drain is wanted. It may find a notice beside something malformed.
	judge func(body []byte, now time.Time) (*trigger.Notice, error)
}

// Watch tells the inbox of the first verdict, and then of each change.
func (l *level) Watch(ctx context.Context, inbox trigger.Inbox) {
	told, last := false, ""
	l.poll(ctx, func(body []byte) error {
		var (
			wanted *trigger.Notice
			err    error
		)
		if body != nil {
			wanted, err = l.judge(body, time.Now())
		}
		switch {
		case wanted != nil && wanted.Reason != last:
			told, last = true, wanted.Reason
			wanted.Source = l.source
			inbox.Notify(*wanted)
		case wanted == nil && err == nil && (!told || last != ""):
			told, last = true, ""
			inbox.Withdraw(l.source)
		}
		return err
	})
}

// stamp shows a time in a reason, which makes the reason change whenever the time does.
func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
