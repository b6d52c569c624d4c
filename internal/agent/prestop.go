package agent

import (
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods/hook"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// hookPort is zero in an agent that does not answer the hook.
func (a *agent) hookPort() int {
	if !a.Config.PreStop.Enabled || !a.OwnsNetwork || a.Config.ObserveOnly {
		return 0
	}
	return a.Config.PreStop.Port
}

func (a *agent) hookHolds(pod *corev1.Pod) bool {
	return a.hookPort() != 0 && a.hookErr == nil && prestop.Holds(pod, a.hookPort())
}

func (a *agent) hookVerdict(pod *corev1.Pod) (traffic.Verdict, bool) {
	return a.hookVerdicts.Of(pod.UID), a.hookHolds(pod)
}

func (a *agent) servePreStop(ctx context.Context) error {
	port := a.hookPort()
	if port == 0 {
		return nil
	}
	server := &hook.Server{Start: a.startHooks}
	for i, loopback := range []string{"127.0.0.1", "[::1]"} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(loopback, ":", port))
		if err == nil {
			a.background.Go(func() { server.Serve(ctx, listener) })
		} else if i == 0 { // a node may lack IPv6
			return fmt.Errorf("%w: choose another port with the setting preStop.port", err)
		}
	}
	remove, err := hook.Redirect(uint16(port))
	if err != nil {
		return fmt.Errorf("only a preStop hook with the host 127.0.0.1 reaches the agent: %w", err)
	}
	a.background.Go(func() {
		<-ctx.Done()
		remove()
	})
	return nil
}

func (a *agent) startHooks(ctx context.Context) *hook.Hooks {
	changed := new(step.Signal)
	local := a.Client.Pods.Cache(ctx, kube.PodsOn(a.Node), changed.Wake)
	return hook.Start(ctx, hook.Options{
		Settings:    a.Config.PreStop,
		StreamGrace: a.Config.Pods.StreamGrace,
		Pods:        local.Items,
		PodsChanged: changed,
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
		Shutdown:     a.kubelet,
		Verdicts:     &a.hookVerdicts,
		Warn:         a.events.WarnPod,
		Log:          a.Log,
	})
}
