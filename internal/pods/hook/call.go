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
)

// call is one request from kubelet. It does not name its pod, so it stands for every pod that it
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

var errNotDeclared = errors.New("no pod on this node declares a preStop hook with this path and port")

// hold returns the reason once the pod that asks for the target may stop.
func (h *Hooks) hold(ctx context.Context, target string) (reason string, err error) {
	declares := func(pod *corev1.Pod) bool { return targetsOf(pod, h.Settings.Port)[target] > 0 }
	if pods, err := h.Pods(); err == nil && !slices.ContainsFunc(pods, declares) {
		return "", errNotDeclared
	}
	c := &call{target: target, at: time.Now()}
	h.mu.Lock()
	h.calls[c] = true
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, c)
	}()

	// kubelet also runs the hook when it restarts a container or evicts a pod by itself.
	reason = "no pod with this hook is terminating"
	if err := h.catchUp(ctx, c); err != nil {
		reason = "the node's pods cannot be read: " + err.Error()
	}
	leavers := h.identify(c)
	var names, reasons []string
	for _, l := range leavers {
		names = append(names, l.name)
	}
	log := h.Log.With("path", fmt.Sprintf("%.100s", target), "pod", strings.Join(names, " or "))
	log.Info("holding a preStop hook")
	level := log.Info
	for _, l := range leavers {
		select {
		case <-l.free.Done():
		case <-ctx.Done():
		}
		cause := context.Cause(l.free)
		if ctx.Err() != nil {
			cause = errors.New("its connection was closed")
		}
		if errors.Is(cause, errGraceEnds) {
			level = log.Warn
		}
		if !slices.Contains(reasons, cause.Error()) {
			reasons = append(reasons, cause.Error())
		}
	}
	reason = cmp.Or(step.List(reasons), reason)
	level("a preStop hook returns", "reason", reason, "after", time.Since(c.at).Round(100*time.Millisecond).String())
	return reason, nil
}
