// Package gcp watches the metadata server for the ways in which Compute Engine takes a machine away.
package gcp

import (
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/cloud/metadata"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Triggers returns the triggers that the settings turn on. nodeHasGPU is asked when a notice of maintenance comes.
func Triggers(client *gcpclient.Client, settings config.GCP, nodeHasGPU func() bool, log *slog.Logger) map[trigger.Source]trigger.Trigger {
	triggers := map[trigger.Source]trigger.Trigger{}
	add := func(setting config.GCPNotice, source trigger.Source, key noticeKey) {
		if !setting.Enabled {
			return
		}
		key.warning = setting.Warning
		// Every matters only if the server fails, or answers a long poll at once.
		poller := metadata.Poller{Cloud: "Compute Engine", Path: key.name, Log: log, Read: longPoll(client, key.name), Every: time.Second, Origin: time.Now()}
		triggers[source] = &metadata.Trigger{Poller: poller, Source: source, Parse: key.parse}
	}
	add(settings.Preemption, trigger.Preemption, noticeKey{
		name:   "preempted",
		reason: "Compute Engine is preempting the instance",
		leaves: map[string]bool{"FALSE": false, "TRUE": true},
	})
	maintenance := noticeKey{
		name:   "maintenance-event",
		reason: "Compute Engine will stop the instance for host maintenance",
		leaves: map[string]bool{"NONE": false, "MIGRATE_ON_HOST_MAINTENANCE": false, "TERMINATE_ON_HOST_MAINTENANCE": true},
	}
	// A warning that the operator has set holds for every machine type.
	if settings.Maintenance.Warning == config.Default().GCP.Maintenance.Warning {
		maintenance.getsAnHour = machine{client, nodeHasGPU}.getsAnHour
	}
	add(settings.Maintenance, trigger.Maintenance, maintenance)
	return triggers
}
