package prestop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/step"
)

const (
	// trail is how far the agent's watch may be behind kubelet's before it is checked.
	trail = time.Second
	// blindWait is how long a request is held while no pod can be read. It fits the default grace period.
	blindWait = 25 * time.Second
)

// call is one request from kubelet. It does not name its pod, so it stands for every pod that it
// may be from, and is answered when the last of them may stop.
type call struct {
	target string
	at     time.Time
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

// catchUp returns when the request's pod, if it is terminating, is among the leavers.
func (h *Hooks) catchUp(ctx context.Context, c *call) error {
	ctx, cancel := context.WithDeadline(ctx, c.at.Add(blindWait))
	defer cancel()
	err := context.Canceled
	for step.Pause(ctx, nil, trail) {
		if h.match(c) {
			return nil
		}
		if err = h.reread(ctx, c.at); err == nil {
			h.match(c)
			return nil
		}
	}
	return err
}

// reread makes one call serve all the requests that came before it.
func (h *Hooks) reread(ctx context.Context, since time.Time) error {
	select {
	case h.rereading <- struct{}{}:
		defer func() { <-h.rereading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.rereadAt.After(since) {
		return nil
	}
	began := time.Now()
	if _, err := h.Pods(); err != nil {
		return err
	}
	if err := h.RereadPods(ctx); err != nil {
		step.Pause(ctx, nil, trail) // keeps the others from asking at once
		return err
	}
	h.rereadAt = began
	return nil
}

// match sets aside the pods and the requests that are not accounted for yet, if they are equal in
// number. Later requests are then not from these pods, and need not wait for them.
func (h *Hooks) match(c *call) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.survey(); err != nil || c.matched {
		return c.matched
	}
	var open []*leaver
	expected := 0
	for _, l := range h.leavers {
		if l.hooks[c.target] > 0 && l.claimed[c.target].IsZero() && (l.free.Err() == nil || !l.began.Before(c.at.Add(-trail))) {
			open, expected = append(open, l), expected+l.hooks[c.target]
		}
	}
	var calls []*call
	for other := range h.calls {
		if other.target == c.target && !other.matched && !other.identified {
			calls = append(calls, other)
		}
	}
	if len(calls) != expected {
		return false
	}
	for _, l := range open {
		l.claimed[c.target] = time.Now()
	}
	for _, other := range calls {
		other.matched = true
	}
	return true
}

// identify returns the pods that the request may be from. Where the numbers did not add up, that is
// every terminating pod with its target.
func (h *Hooks) identify(c *call) []*leaver {
	h.mu.Lock()
	defer h.mu.Unlock()
	c.identified = true
	var leavers []*leaver
	for _, l := range h.leavers {
		claimed := l.claimed[c.target]
		if l.hooks[c.target] > 0 && (!c.matched || claimed.IsZero() || !claimed.Before(c.at)) {
			leavers = append(leavers, l)
		}
	}
	slices.SortFunc(leavers, func(a, b *leaver) int { return cmp.Compare(a.name, b.name) })
	return leavers
}
