// Package aws watches the instance metadata for the ways in which AWS takes a machine away.
package aws

import (
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// margin is kept between a drain's deadline and the moment when AWS acts.
const margin = 5 * time.Second

// Triggers returns the triggers that the settings turn on.
func Triggers(client *awsclient.Client, settings config.AWS, log *slog.Logger) []trigger.Trigger {
	return triggers(client, settings, log, bootTime())
}

// Listeners returns the same triggers, but they only read the metadata: none touches the hook.
func Listeners(client *awsclient.Client, settings config.AWS, log *slog.Logger) []trigger.Trigger {
	all := Triggers(client, settings, log)
	for _, trigger := range all {
		if l, ok := trigger.(*lifecycle); ok {
			l.listenOnly = true
		}
	}
	return all
}

func triggers(client *awsclient.Client, settings config.AWS, log *slog.Logger, booted time.Time) []trigger.Trigger {
	var all []trigger.Trigger
	origin := time.Now()
	watch := func(path string, every time.Duration) poller {
		return poller{client: client, log: log, path: path, every: every, origin: origin}
	}
	if settings.AutoScaling {
		all = append(all, &lifecycle{poller: watch("autoscaling/target-lifecycle-state", time.Second), hookName: settings.LifecycleHook})
	}
	if settings.Spot {
		all = append(all, &level{watch("spot/instance-action", time.Second), trigger.Spot, spot{booted}.judge})
	}
	if events := settings.ScheduledEvents; events.Enabled {
		all = append(all, &level{watch("events/maintenance/scheduled", 5*time.Second), trigger.ScheduledEvent, schedule{events.LeadTime, booted}.judge})
	}
	if settings.Rebalance.Enabled {
		all = append(all, &level{watch("events/recommendations/rebalance", 5*time.Second), trigger.Rebalance, rebalance{settings.Rebalance.UndoAfter}.judge})
	}
	return all
}

// bootTime is zero if it is unknown.
func bootTime() time.Time {
	text, err := os.ReadFile("/proc/uptime")
	if err != nil {
		return time.Time{}
	}
	uptime, _, _ := strings.Cut(string(text), " ")
	seconds, err := strconv.ParseFloat(uptime, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(seconds * float64(time.Second)))
}
