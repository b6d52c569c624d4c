package agent

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func TestACloudShortensOnlyTheDefaultTimeoutOfAPowerOff(t *testing.T) {
	const aws, gce = "aws:///us-east-1a/i-1", "gce://project/zone/name"
	for name, c := range map[string]struct {
		providerID, annotation string
		source                 trigger.Source
		setting, want          time.Duration
	}{
		"no cloud":   {"", "", trigger.Shutdown, 5 * time.Minute, 5 * time.Minute},
		"EC2":        {aws, "", trigger.Shutdown, 5 * time.Minute, 170 * time.Second},
		"GCE":        {gce, "", trigger.Shutdown, 5 * time.Minute, 110 * time.Second},
		"a hook":     {aws, "", trigger.LifecycleHook, 5 * time.Minute, 5 * time.Minute},
		"a setting":  {aws, "", trigger.Shutdown, time.Hour, time.Hour},
		"the Node's": {gce, "9m", trigger.Shutdown, time.Hour, 9 * time.Minute},
	} {
		self, settings := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: c.providerID}}, config.Default()
		if settings.Timeout = c.setting; c.annotation != "" {
			self.Annotations = map[string]string{node.TimeoutAnnotation: c.annotation}
		}
		if got, err := (node.Policy{Settings: settings, PowerOffLimit: clouds.PowerOffLimit}).TimeoutOf(self, c.source); got != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}
