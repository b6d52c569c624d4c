package config

// Metrics are always served on the address in Listen.
type Metrics struct {
	// Listen is a further address, for a Prometheus on another machine.
	Listen string `yaml:"listen"`
}

// Webhook is called at a drain's start and end.
type Webhook struct {
	// URLFile holds the URL, which is a secret and so has no place in the settings.
	URLFile string `yaml:"urlFile"`
	Format  string `yaml:"format"`
}

// The formats of a webhook.
const (
	WebhookJSON  = "json"
	WebhookSlack = "slack"
)
