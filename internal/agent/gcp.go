package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/gcpclient"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/neg"
	"github.com/nodeagent/nodeagent/internal/notice/gce"
)

func (a *agent) onGCP(_ context.Context, self *corev1.Node) (platform, error) {
	instance, ok := gcpclient.ParseProviderID(self.Spec.ProviderID)
	if !ok {
		return platform{}, nil
	}
	client := gcpclient.New(instance)
	var gcp platform
	gcp.triggers, gcp.sources = gce.Triggers(client, a.Config.GCP, a.nodeHasGPU, a.Log)
	if len(gcp.triggers) > 0 {
		gcp.checks = []doctor.Checker{doctor.GCP{Client: client}.Metadata}
	}
	if a.Config.GCP.EndpointGroups {
		gcp.providers = []lbderegister.Provider{neg.New(client)}
	}
	return gcp, nil
}

func (a *agent) nodeHasGPU() bool {
	self, _ := a.self.Get()
	return self != nil && (self.Labels["cloud.google.com/gke-accelerator"] != "" || self.Status.Capacity.Name("nvidia.com/gpu", "").Sign() > 0)
}
