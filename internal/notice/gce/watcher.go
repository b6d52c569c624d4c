package gce

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/gcpclient"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/step"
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
	source      notice.Source
	key, reason string
	// leaves has every known value, and whether the machine goes with it.
	leaves  map[string]bool
	warning time.Duration
}

// Watch tells the inbox of the first verdict, and then of each change.
func (w *watcher) Watch(ctx context.Context, inbox notice.Inbox) {
	var told, leaving bool
	w.follow(ctx, func(value string) {
		leaves, known := w.leaves[value]
		switch {
		case !known:
			w.log.Warn("ignoring a malformed notice", "key", w.key, "value", fmt.Sprintf("%.200s", value))
			return
		case told && leaves == leaving:
		case leaves:
			// The key has no time. After a restart, the earlier deadline in the journal holds.
			// Nor does it say whether the disk is kept, so the machine does not go for good.
			inbox.Notify(notice.Notice{Source: w.source, Reason: w.reason, Deadline: time.Now().Add(w.warning), Forced: true})
		default:
			inbox.Withdraw(w.source)
		}
		told, leaving = true, leaves
	})
}

// follow reports the first value, and each that differs from the last. A read that fails is no value.
func (w *watcher) follow(ctx context.Context, changed func(value string)) {
	var last *string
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
				changed(text)
			}
		}
		if !step.Pause(ctx, nil, pollInterval-time.Since(began)) {
			return
		}
	}
}
