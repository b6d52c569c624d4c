package agent

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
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
		if got, err := timeoutOf(self, settings, c.source); got != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestNotReadyWithoutTheLock(t *testing.T) {
	for wantsLock, want := range map[bool]int{true: http.StatusServiceUnavailable, false: http.StatusOK} {
		a := &agent{shutdown: inhibit.New(inhibit.Options{RunDir: t.TempDir(), DropInDir: t.TempDir()})}
		a.Config.Triggers.Shutdown = wantsLock
		reply := httptest.NewRecorder()
		if a.serveReady(reply, nil); reply.Code != want {
			t.Errorf("with the shutdown trigger %t: got %d, want %d", wantsLock, reply.Code, want)
		}
	}
}

// slowInbox releases each notice after a minute.
type slowInbox struct{ trigger.Inbox }

func (slowInbox) Notify(n trigger.Notice) { time.AfterFunc(time.Minute, n.Release) }

func TestSIGTERMWaitsOnlyForAShutdownThatIsBeingHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, hold, log := time.Now(), &shutdownHold{Inbox: slowInbox{}}, slog.New(slog.DiscardHandler)
		hold.outlast(log)
		released := false
		hold.Notify(trigger.Notice{Release: func() { released = true }})
		if hold.outlast(log); !released || time.Since(began) != time.Minute {
			t.Errorf("stopped after %s; released: %t", time.Since(began), released)
		}
	})
}
