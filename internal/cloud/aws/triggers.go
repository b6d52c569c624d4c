// Package aws watches the instance metadata for the ways in which AWS takes a machine away.
package aws

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/cloud/metadata"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// margin is kept between a drain's deadline and the moment when AWS acts.
const margin = 5 * time.Second

// Triggers returns the triggers that the settings turn on. With listenOnly they only read the metadata, and leave the hook alone.
func Triggers(client *awsclient.Client, settings config.AWS, listenOnly bool, log *slog.Logger) map[trigger.Source]trigger.Trigger {
	return triggers(client, settings, listenOnly, log, bootTime())
}

func triggers(client *awsclient.Client, settings config.AWS, listenOnly bool, log *slog.Logger, booted time.Time) map[trigger.Source]trigger.Trigger {
	all := map[trigger.Source]trigger.Trigger{}
	origin := time.Now()
	poll := func(path string, every time.Duration) metadata.Poller {
		return metadata.Poller{Cloud: "AWS", Path: path, Log: log, Read: reader(client, path), Every: every, Origin: origin}
	}
	add := func(source trigger.Source, poller metadata.Poller, judge func(body []byte, now time.Time) (*trigger.Notice, error)) {
		all[source] = &metadata.Trigger{Poller: poller, Source: source, Parse: func(_ context.Context, body []byte) (*trigger.Notice, error) {
			if body == nil {
				return nil, nil
			}
			return judge(body, time.Now())
		}}
	}
	if settings.AutoScaling {
		poller := poll("autoscaling/target-lifecycle-state", time.Second)
		all[trigger.LifecycleHook] = &lifecycle{poller: poller, client: client, log: log, hookName: settings.LifecycleHook, listenOnly: listenOnly}
	}
	if settings.Spot {
		add(trigger.Spot, poll("spot/instance-action", time.Second), spot{booted}.judge)
	}
	if events := settings.ScheduledEvents; events.Enabled {
		add(trigger.ScheduledEvent, poll("events/maintenance/scheduled", 5*time.Second), schedule{events.LeadTime, booted}.judge)
	}
	if settings.Rebalance.Enabled {
		add(trigger.Rebalance, poll("events/recommendations/rebalance", 5*time.Second), rebalance{settings.Rebalance.UndoAfter}.judge)
	}
	return all
}

// reader's body is nil while the path does not exist, which is how AWS says that there is no notice.
func reader(client *awsclient.Client, path string) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) ([]byte, error) {
		body, err := client.Metadata(ctx, path)
		if errors.Is(err, awsclient.ErrNoMetadata) {
			return nil, nil
		}
		return body, err
	}
}

// stamp shows a time in a reason, which makes the reason change whenever the time does.
func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// bootTime counts the time that the machine has hibernated, too.
func bootTime() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // it fails only for an unknown clock
	return time.Now().Add(-time.Duration(uptime.Nano()))
}
