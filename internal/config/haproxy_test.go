package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestHAProxySettings(t *testing.T) {
	for text, want := range map[string]string{
		`{instances: ["10.0.0.5:9999", "[fd00::5]:9999", "lb-1.example:9999", /run/haproxy/admin.sock], backends: [web_1.a:b]}`: "<nil>",
		`{agentCheck: {address: ":10289", answer: Weight}}`:                                                                     "<nil>",
		`{instances: [10.0.0.5]}`:                    "haproxy.instances[0]: ",
		`{instances: [admin.sock]}`:                  "haproxy.instances[0]: ",
		`{instances: [/a], backends: ["web; help"]}`: "haproxy.backends[0]: ",
		`{backends: [web]}`:                          "haproxy.instances too",
		`{agentCheck: {address: "10289"}}`:           "haproxy.agentCheck.address: ",
		`{agentCheck: {answer: maint}}`:              "one of drain, weight",
	} {
		if _, err := Read("", strings.NewReader("haproxy: "+text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
