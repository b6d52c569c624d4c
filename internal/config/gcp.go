package config

import "time"

// GCP applies to nodes whose provider ID starts with gce://.
type GCP struct {
	// EndpointGroups lets the agent read network endpoint groups from the Compute API.
	EndpointGroups bool      `yaml:"endpointGroups"`
	Preemption     GCPNotice `yaml:"preemption"`
	Maintenance    GCPNotice `yaml:"maintenance"`
}

// GCPNotice drains on one of the metadata server's notices.
type GCPNotice struct {
	Enabled bool `yaml:"enabled"`
	// Warning is how long the machine runs on after the notice, which does not say so itself.
	Warning time.Duration `yaml:"warning"`
}
