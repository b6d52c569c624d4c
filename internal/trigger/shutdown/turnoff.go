package shutdown

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
)

// TurnOffKubelet turns kubelet's graceful shutdown off, outside any drain or shutdown. It tries once
// only, so that no fault has kubelet restarted over and over.
func (g Guard) TurnOffKubelet(ctx context.Context, configDir string, drains *drain.Drainer) {
	_ = g.Self.AwaitBriefly(ctx) // as the drainer does
	for {
		changed, status, rest := g.Lock.Changed.Next(), g.Lock.Status(), time.Hour
		if status.KubeletInhibits {
			if rest = 10 * time.Second; !status.Pending && !drains.Snapshot().Running {
				break
			}
		}
		if !step.Pause(ctx, changed, rest) {
			return
		}
	}
	err := errors.New("kubelet's --config-dir is not known: set the chart's value kubelet.configDir, or KUBELET_CONFIG_DIR in host mode")
	if configDir != "" {
		err = host.TurnOff(ctx, configDir)
	}
	if err != nil {
		g.Events.Warn("KubeletNotChanged", "kubelet's graceful node shutdown cannot be turned off: "+err.Error())
		return
	}
	const done = "restarted kubelet with its graceful node shutdown turned off by the drop-in " + host.DropInName
	g.Log.Info(done)
	g.Events.OnNode(corev1.EventTypeNormal, "KubeletRestarted", done)
}
