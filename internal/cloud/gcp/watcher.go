package gcp

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	// blindAfter is how many reads in a row must fail before the log says so.
	blindAfter = 3
	// pollInterval paces the reads of a server that fails, or answers a long poll at once.
	pollInterval = time.Second
)

// watcher follows one metadata key.
type watcher struct {
	client      *gcpclient.Client
	log         *slog.Logger
	source      trigger.Source
	key, reason string
	// leaves has every known value, and whether the machine goes with it.
	leaves  map[string]bool
	warning time.Duration
	// getsAnHour, if set, says whether gpuWarning holds in place of warning.
	getsAnHour func(context.Context) bool
}

// Watch tells the inbox of the first verdict, and then of each change.
func (w *watcher) Watch(ctx context.Context, inbox trigger.Inbox) {
	var told, leaving bool
	w.follow(ctx, func(value string, notBefore time.Time) {
		leaves, known := w.leaves[value]
		switch {
		case !known:
			w.log.Warn("ignoring a malformed notice", "key", w.key, "value", fmt.Sprintf("%.200s", value))
			return
		case told && leaves == leaving:
		case leaves:
			// The key has no time. After a restart, the earlier deadline in the journal holds.
			// Nor does it say whether the disk is kept, so the machine does not go for good.
			inbox.Notify(trigger.Notice{Source: w.source, Reason: w.reason, Deadline: w.deadline(ctx, notBefore), Forced: true})
		default:
			inbox.Withdraw(w.source)
		}
		told, leaving = true, leaves
	})
}

// deadline counts the hour from the earliest that the notice can have come. One that was there at the
// first read may be nearly used up.
func (w *watcher) deadline(ctx context.Context, notBefore time.Time) time.Time {
	deadline := time.Now().Add(w.warning)
	if long := notBefore.Add(gpuWarning); long.After(deadline) && w.getsAnHour != nil && w.getsAnHour(ctx) {
		return long
	}
	return deadline
}

// follow reports the first value, and each that differs from the last, with when the key was read
// before. A read that fails is no value.
func (w *watcher) follow(ctx context.Context, changed func(value string, notBefore time.Time)) {
	var last *string
	var readAt time.Time
	for etag, failures := "", 0; ; {
		began := time.Now()
		value, err := w.client.Metadata(ctx, w.key, etag)
		if ctx.Err() != nil {
			return
		}
		etag = value.ETag // none after a failure, so the next read does not wait
		if err != nil {
			if failures++; failures == blindAfter {
				w.log.Warn("cannot see notices from Compute Engine", "err", err)
			}
		} else {
			if failures >= blindAfter {
				w.log.Info("can see notices from Compute Engine again", "key", w.key)
			}
			failures = 0
			if text := strings.TrimSpace(value.Text); last == nil || text != *last {
				last = &text
				changed(text, readAt)
			}
			readAt = time.Now()
		}
		if !step.Pause(ctx, nil, pollInterval-time.Since(began)) {
			return
		}
	}
}
