package config

// GCP has no settings yet.
type GCP struct{}

func defaultGCP() GCP { return GCP{} }

func (GCP) validate(*checker) {}
