package agent

import (
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/hook"
)

func (a *agent) servePreStop(ctx context.Context) error {
	settings := a.Config.PreStop
	if !settings.Enabled {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", settings.Port))
	if err != nil {
		return fmt.Errorf("%w: choose another port with the setting preStop.port", err)
	}
	local := a.listenersPods()
	hooks := hook.Start(ctx, hook.Options{
		Settings:    settings,
		StreamGrace: a.Config.Pods.StreamGrace,
		Pods:        local.Items,
		PodsChanged: &a.podsChanged,
		RereadPods: func(ctx context.Context, namespace string) error {
			query := kube.PodsOn(a.Node)
			query.Namespace, query.Cached = namespace, false // the watch may be what is behind
			return a.Client.Pods.Each(ctx, query, func(pod *corev1.Pod) bool {
				if pod.DeletionTimestamp != nil {
					local.Refresh(pod)
				}
				return true
			})
		},
		Services: func(ctx context.Context, namespace string) (kubeproxy.Services, error) {
			return kubeproxy.ListServices(ctx, a.Client, namespace)
		},
		EachPod:      a.Client.Pods.Each,
		WatchTraffic: a.watchTraffic,
		Warn:         a.events.WarnPod,
		Log:          a.Log,
	})
	a.background.Go(func() { hooks.Serve(listener) })
	return nil
}
