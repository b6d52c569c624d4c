package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
)

// kubeletWarning names the problem, and the fix for this node's platform.
func (a *agent) kubeletWarning() string {
	self, _ := a.self.Get() // Fix does without
	return host.KubeletProblem + ": " + host.KubeletFix(self)
}

// kubeletStopsPods is true in a shutdown that kubelet answers too.
func (a *agent) kubeletStopsPods() bool {
	status := a.shutdown.Status()
	return status.Pending && status.KubeletInhibits
}

// watchKubelet warns of kubelet's graceful shutdown, and turns it off if the settings say so.
func (a *agent) watchKubelet(ctx context.Context) {
	wait, cancel := context.WithTimeout(ctx, 2*time.Second)
	_, _ = a.self.Await(wait) // the Node tells the platform
	cancel()
	// One try only: no fault may have kubelet restarted over and over.
	mayFix := a.Config.Kubelet.TurnOffGracefulShutdown && !a.Config.ObserveOnly
	for warned := false; ; {
		lockChanged := a.shutdownChanged.Next()
		status := a.shutdown.Status()
		if status.KubeletInhibits && !warned {
			a.warn("KubeletGracefulShutdown", a.kubeletWarning())
		}
		warned = status.KubeletInhibits
		next := time.Hour
		if mayFix && status.KubeletInhibits {
			if _, draining := a.drainer.Current(); draining || status.Pending {
				next = 10 * time.Second
			} else {
				mayFix = false
				a.fixKubelet(ctx)
			}
		}
		if !step.Pause(ctx, lockChanged, next) {
			return
		}
	}
}

func (a *agent) fixKubelet(ctx context.Context) {
	err := errors.New("kubelet's --config-dir is not known: set the chart's value kubelet.configDir, or KUBELET_CONFIG_DIR in host mode")
	if a.KubeletConfigDir != "" {
		err = host.TurnOff(ctx, a.KubeletConfigDir)
	}
	if err != nil {
		a.warn("KubeletNotChanged", "kubelet's graceful node shutdown cannot be turned off: "+err.Error())
		return
	}
	const done = "restarted kubelet with its graceful node shutdown turned off by the drop-in " + host.DropInName
	a.Log.Info(done)
	a.events.OnNode(corev1.EventTypeNormal, "KubeletRestarted", done)
}

func (a *agent) warn(reason, message string) {
	a.Log.Warn(message)
	a.events.OnNode(corev1.EventTypeWarning, reason, message)
}
