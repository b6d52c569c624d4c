package gcp

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cloud"
	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/neg"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Cloud is Compute Engine.
var Cloud = cloud.Kind{
	Scheme:        "gce",
	PowerOffLimit: 110 * time.Second,
	Sources:       []trigger.Source{trigger.Preemption, trigger.Maintenance},
	Connect:       connect,
}

func connect(_ context.Context, env cloud.Env, providerID string) (found cloud.Parts, _ error) {
	instance, ok := gcpclient.ParseProviderID(providerID)
	if !ok {
		return found, nil
	}
	client := gcpclient.New(instance)
	found.Triggers = Triggers(client, env.Settings.GCP, func() bool { return env.Self.Has(nodeShowsGPU) }, env.Log)
	if len(found.Triggers) > 0 {
		found.Checks = []doctor.Checker{func(ctx context.Context) []api.Check {
			_, err := client.Metadata(ctx, "preempted", "")
			return doctor.JudgeMetadata(err, "see that no firewall or proxy keeps the node's own network from the metadata server")
		}}
	}
	if env.Settings.GCP.EndpointGroups {
		found.Providers = []lbderegister.Provider{neg.New(client)}
	}
	return found, nil
}

func nodeShowsGPU(node *corev1.Node) bool {
	return node.Labels["cloud.google.com/gke-accelerator"] != "" || node.Status.Capacity.Name("nvidia.com/gpu", "").Sign() > 0
}
