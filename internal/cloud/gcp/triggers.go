// Package gcp watches the metadata server for the ways in which Compute Engine takes a machine away.
package gcp

import (
	"log/slog"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Triggers returns the triggers that the settings turn on, and their sources. nodeHasGPU is asked
// when a notice of maintenance comes.
func Triggers(client *gcpclient.Client, settings config.GCP, nodeHasGPU func() bool, log *slog.Logger) (triggers []trigger.Trigger, sources []trigger.Source) {
	add := func(setting config.GCPNotice, w watcher) {
		if setting.Enabled {
			w.client, w.log, w.warning = client, log, setting.Warning
			triggers, sources = append(triggers, &w), append(sources, w.source)
		}
	}
	add(settings.Preemption, watcher{
		source: trigger.Preemption,
		key:    "preempted",
		reason: "Compute Engine is preempting the instance",
		leaves: map[string]bool{"FALSE": false, "TRUE": true},
	})
	maintenance := watcher{
		source: trigger.Maintenance,
		key:    "maintenance-event",
		reason: "Compute Engine will stop the instance for host maintenance",
		leaves: map[string]bool{"NONE": false, "MIGRATE_ON_HOST_MAINTENANCE": false, "TERMINATE_ON_HOST_MAINTENANCE": true},
	}
	// Any other warning is the operator's word.
	if settings.Maintenance.Warning == config.Default().GCP.Maintenance.Warning {
		maintenance.getsAnHour = machine{client, nodeHasGPU}.getsAnHour
	}
	add(settings.Maintenance, maintenance)
	return triggers, sources
}
