package config

// PreStop has no settings yet.
type PreStop struct{}

func defaultPreStop() PreStop { return PreStop{} }

func (PreStop) validate(*checker) {}
