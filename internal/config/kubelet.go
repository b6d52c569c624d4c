package config

// Kubelet is what the agent may change in kubelet's settings.
type Kubelet struct {
	// TurnOffGracefulShutdown writes a drop-in to kubelet's config directory, and restarts it.
	TurnOffGracefulShutdown bool `yaml:"turnOffGracefulShutdown"`
}
