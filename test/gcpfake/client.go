package gcpfake

import "github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"

// Client returns the agent's client as it would run on the instance. It opens no socket.
func (i *Instance) Client() *gcpclient.Client {
	for name, value := range i.cloud.Env() {
		i.cloud.t.Setenv(name, value)
	}
	client := gcpclient.New(gcpclient.Instance{Project: Project, Zone: i.Zone, Name: i.Name})
	client.HTTP.Transport = i
	return client
}
