package config

// HAProxy has no settings yet.
type HAProxy struct{}

func defaultHAProxy() HAProxy { return HAProxy{} }

func (HAProxy) validate(*checker) {}
