package gcp

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// noticeKey is a metadata key that announces the end of the instance.
type noticeKey struct {
	name, reason string
	// leaves has every known value, and whether the machine goes with it.
	leaves  map[string]bool
	warning time.Duration
	// getsAnHour, if set, says whether gpuWarning holds in place of warning.
	getsAnHour func(context.Context) bool

	lastRead time.Time
	notice   *trigger.Notice
}

// longPoll returns a function that reads a key, and from the second call on waits for it to change.
func longPoll(client *gcpclient.Client, key string) func(context.Context) ([]byte, error) {
	var etag string
	return func(ctx context.Context) ([]byte, error) {
		value, err := client.Metadata(ctx, key, etag)
		etag = value.ETag // none after a failure, so the next read does not wait
		return []byte(value.Text), err
	}
}

func (k *noticeKey) parse(ctx context.Context, body []byte) (*trigger.Notice, error) {
	defer func() { k.lastRead = time.Now() }()
	switch leaves, known := k.leaves[strings.TrimSpace(string(body))]; {
	case !known:
		return nil, errors.New("unknown value")
	case !leaves:
		k.notice = nil
	case k.notice == nil:
		// The key has no time. After a restart, the earlier deadline in the journal holds.
		// Nor does it say whether the disk is kept, so the notice is not Permanent.
		k.notice = &trigger.Notice{Reason: k.reason, Deadline: k.deadline(ctx), Forced: true}
	}
	return k.notice, nil
}

// deadline counts the hour from the read before, which is the earliest that the notice can have come.
// A notice that was there at the first read may be nearly used up, and gets only the short warning.
func (k *noticeKey) deadline(ctx context.Context) time.Time {
	deadline := time.Now().Add(k.warning)
	if long := k.lastRead.Add(gpuWarning); long.After(deadline) && k.getsAnHour != nil && k.getsAnHour(ctx) {
		return long
	}
	return deadline
}
