package hook

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Shutdown is kubelet's graceful node shutdown. It runs the hooks of pods that nobody has deleted,
// which stay in their Services until the drain takes them out.
type Shutdown interface {
	// Begun reports whether kubelet is stopping the node's pods.
	Begun() bool
	// MayHold is how long the hook of a pod may take, from kubelet's call. The pod is nil if it is not known.
	MayHold(pod *corev1.Pod, hasClients bool) time.Duration
	// Progress says whether the node's own traffic has gone, and whether the whole drain has ended.
	Progress() (trafficGone, ended bool)
}

const shutdownPoll = 100 * time.Millisecond

// holdInShutdown keeps a pod running until the drain has evicted it. One that stays is held to the drain's end.
func (h *Hooks) holdInShutdown(ctx context.Context, c *call) (reason string) {
	var pod *corev1.Pod
	if pods := h.declaring(c.target); len(pods) > 0 {
		pod = pods[0]
	}
	limit := c.at.Add(h.Shutdown.MayHold(pod, h.mayHaveClients(ctx, pod)))
	for {
		trafficGone, ended := h.Shutdown.Progress()
		switch {
		case ended:
			return "the drain has ended"
		case step.Passed(limit) && limit.Equal(c.at):
			return "it has no clients, and needs all of kubelet's period"
		case step.Passed(limit):
			return errShutdownEnds.Error()
		}
		if reason := h.freeInShutdown(c, trafficGone); reason != "" {
			return reason
		}
		if !step.Pause(ctx, nil, shutdownPoll) {
			return errHungUp.Error()
		}
	}
}

func (h *Hooks) mayHaveClients(ctx context.Context, pod *corev1.Pod) bool {
	if pod == nil || kubeproxy.DeclaresHostPort(pod) || kubeproxy.LooksLikeTarget(pod, nil) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	services, err := h.Services(ctx, pod.Namespace)
	return err != nil || slices.ContainsFunc(services.Selecting(pod.Namespace, pod.Labels), func(s *kubeproxy.Service) bool { return !s.ForMetrics })
}

// freeInShutdown keeps the last pod until the node's traffic has gone, or kubelet would go on to kill the agent.
func (h *Hooks) freeInShutdown(c *call, trafficGone bool) (reason string) {
	pods := h.declaring(c.target)
	h.mu.Lock()
	defer h.mu.Unlock()
	reason = errPodGone.Error()
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		l := h.leavers[pod.UID]
		if l == nil || l.free.Err() == nil {
			return true
		}
		reason = context.Cause(l.free).Error()
		h.Verdicts.keep(l)
		return false
	}) || len(pods) == 0 && !h.listed {
		return ""
	}
	for other := range h.calls {
		if trafficGone || other.target != c.target {
			delete(h.calls, c)
			return reason
		}
	}
	return ""
}
