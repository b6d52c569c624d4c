package config

import "time"

// PreStop is the hook that pods may call in place of a sleep.
type PreStop struct {
	Enabled bool `yaml:"enabled"`
	// Port is on 127.0.0.1, as only kubelet has cause to call.
	Port int `yaml:"port"`
	// Settle is the longest that a balancer goes on sending to a pod that has begun terminating.
	Settle time.Duration `yaml:"settle"`
	// Reserve is the end of the grace period, which is kept for the application to stop in.
	Reserve time.Duration `yaml:"reserve"`
}
