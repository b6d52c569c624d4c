package config

import "path"

// Metrics are always served on the address in Listen.
type Metrics struct {
	// Listen is a further address, for a Prometheus on another machine.
	Listen string `yaml:"listen"`
}

func (m Metrics) validate(v *checker) {
	if m.Listen != "" {
		v.address("metrics.listen", m.Listen)
	}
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

func (w *Webhook) validate(v *checker) {
	// The value is not shown, as it may be the URL itself.
	v.require(w.URLFile == "" || path.IsAbs(w.URLFile), "webhook.urlFile", "something else", "the absolute path of a file that holds the URL")
	v.oneOf("webhook.format", &w.Format, WebhookJSON, WebhookSlack)
}
