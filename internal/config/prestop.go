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

func defaultPreStop() PreStop {
	return PreStop{Port: 10288, Settle: 2 * time.Minute, Reserve: 5 * time.Second}
}

func (p PreStop) validate(v *checker) {
	v.number("preStop.port", p.Port, 1, 65535)
	v.duration("preStop.settle", p.Settle, 0, time.Hour)
	v.duration("preStop.reserve", p.Reserve, 2*time.Second, time.Hour)
}
