package agent

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// powerOffLimits are by the scheme of the provider ID. Each fits inside the time after which that
// cloud cuts the power of a machine that it has asked to stop.
var powerOffLimits = map[string]time.Duration{
	"aws": 170 * time.Second,
	"gce": 110 * time.Second,
}

func (a *agent) timeout(source trigger.Source) time.Duration {
	self, err := a.self.Get()
	if err != nil {
		return a.Config.Timeout
	}
	timeout, _ := timeoutOf(self, a.Config, source) // followTimeout reports a bad annotation
	return timeout
}

func timeoutOf(self *corev1.Node, settings config.Config, source trigger.Source) (time.Duration, error) {
	own, err := node.OwnTimeout(self, settings.NodeGroups)
	if own > 0 {
		return own, err
	}
	cloud, _, _ := strings.Cut(self.Spec.ProviderID, "://")
	if limit, ok := powerOffLimits[cloud]; ok && source == trigger.Shutdown && settings.Timeout == config.Default().Timeout {
		return limit, err
	}
	return settings.Timeout, err
}

// followTimeout keeps logind's cap in step with the Node, as it cannot be raised in a shutdown.
func (a *agent) followTimeout(ctx context.Context) {
	var last time.Duration
	var lastProblem string
	a.self.Follow(ctx, func(self *corev1.Node) bool {
		timeout, err := timeoutOf(self, a.Config, trigger.Shutdown)
		if timeout != last && a.holdsShutdowns() {
			a.shutdown.SetTimeout(timeout)
			a.Log.Info("a shutdown will be held for up to " + timeout.String())
		}
		problem := ""
		if err != nil {
			problem = err.Error()
		}
		if problem != "" && problem != lastProblem {
			a.warn("BadAnnotation", problem)
		}
		last, lastProblem = timeout, problem
		return true
	})
}

func (a *agent) exempt() string {
	if self, err := a.self.Get(); err == nil && node.IsControlPlane(self) && !a.Config.ControlPlane {
		return "this is a control-plane node and the setting controlPlane is off"
	}
	return ""
}
