package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// call is one request from kubelet. If it names a host, it does not name its pod. So it stands for every pod that it
// may be from, and is answered when the last of them may stop.
type call struct {
	target string
	at     time.Time
	// checked means that the pods have been read since it came, so its own is known to be terminating.
	checked bool
	// identified means that its pods have been chosen.
	identified bool
	// matched means that it was one of as many requests as the pods of that moment make.
	matched bool
}

var (
	errNotDeclared  = errors.New("no pod on this node declares a preStop hook with this path and port")
	errHungUp       = errors.New("its connection was closed")
	errShutdownEnds = errors.New("kubelet's period for the shutdown is about to end")
)

// declaring returns the pods whose hook asks for the target.
func (h *Hooks) declaring(target string) []*corev1.Pod {
	pods, _ := h.Pods() // none is known then
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return prestop.Targets(pod, h.Settings.Port)[target] == 0 })
}

// hold returns the reason once the pod that asks for the target may stop.
func (h *Hooks) hold(ctx context.Context, target string, came time.Time) (reason string, err error) {
	c := &call{target: target, at: came}
	h.mu.Lock()
	h.calls[c] = true
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, c)
	}()
	if _, err := h.listedPods(); err == nil && len(h.declaring(target)) == 0 {
		return "", errNotDeclared
	}

	// kubelet also runs the hook when it restarts a container or evicts a pod by itself.
	reason = "no pod with this hook is terminating"
	if err := h.catchUp(ctx, c); err != nil {
		reason = "the node's pods cannot be read: " + err.Error()
	}
	leavers, inShutdown := h.identify(c), h.Shutdown.Begun()
	var names []string
	for _, l := range leavers {
		names = append(names, l.name)
	}
	if inShutdown && len(names) == 0 {
		for _, pod := range h.declaring(target) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	log := h.Log.With("path", fmt.Sprintf("%.100s", target), "pod", strings.Join(names, " or "))
	log.Info("holding a preStop hook")
	if inShutdown {
		reason = h.holdInShutdown(ctx, c)
	} else {
		reason = cmp.Or(h.awaitAll(ctx, leavers), reason)
	}
	level := log.Info
	if strings.Contains(reason, errGraceEnds.Error()) || reason == errShutdownEnds.Error() {
		level = log.Warn
	}
	level("a preStop hook returns", "reason", reason, "after", time.Since(c.at).Round(100*time.Millisecond).String())
	return reason, nil
}

// awaitAll returns their reasons.
func (h *Hooks) awaitAll(ctx context.Context, leavers []*leaver) string {
	var reasons []string
	for _, l := range leavers {
		select {
		case <-l.free.Done():
		case <-ctx.Done():
		}
		cause := context.Cause(l.free)
		if ctx.Err() != nil {
			cause = errHungUp
		} else {
			h.Verdicts.keep(l)
		}
		if !slices.Contains(reasons, cause.Error()) {
			reasons = append(reasons, cause.Error())
		}
	}
	return step.List(reasons)
}
