package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp"
	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/neg"
)

func (a *agent) onGCP(_ context.Context, self *corev1.Node) (platform, error) {
	instance, ok := gcpclient.ParseProviderID(self.Spec.ProviderID)
	if !ok {
		return platform{}, nil
	}
	client := gcpclient.New(instance)
	var found platform
	found.triggers, found.sources = gcp.Triggers(client, a.Config.GCP, a.nodeHasGPU, a.Log)
	if len(found.triggers) > 0 {
		found.checks = []doctor.Checker{doctor.GCP{Client: client}.Metadata}
	}
	if a.Config.GCP.EndpointGroups {
		found.providers = []lbderegister.Provider{neg.New(client)}
	}
	return found, nil
}

func (a *agent) nodeHasGPU() bool {
	self, _ := a.self.Get()
	return self != nil && (self.Labels["cloud.google.com/gke-accelerator"] != "" || self.Status.Capacity.Name("nvidia.com/gpu", "").Sign() > 0)
}
