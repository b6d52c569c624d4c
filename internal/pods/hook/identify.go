package hook

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

const (
	// gatherFor lets the watch catch up with kubelet's, and the requests of one moment come in.
	gatherFor     = time.Second
	rereadTimeout = 2 * time.Second
	// blindWait is how long a request is held while no pod can be read. It fits the default grace period.
	blindWait = 25 * time.Second
	// injectedBlindWait is for the policy's path. With no API server, such a call is more likely a failed probe's.
	injectedBlindWait = 3 * time.Second
)

// catchUp returns when the request's pod, if it is terminating, is among the leavers.
func (h *Hooks) catchUp(ctx context.Context, c *call) error {
	patience := blindWait
	if strings.Contains(c.target, "/drain") {
		patience = injectedBlindWait
	}
	ctx, cancel := context.WithDeadline(ctx, c.at.Add(patience))
	defer cancel()
	err := context.Canceled
	for gathered := time.Now().Add(gatherFor); ctx.Err() == nil; {
		changed := h.PodsChanged.Next()
		if pods := h.declaring(c.target); len(pods) == 1 && pods[0].DeletionTimestamp != nil || h.Shutdown.Begun() {
			return nil
		}
		if step.Passed(gathered) {
			if err = h.reread(ctx, c); err == nil || h.isExplained(c) {
				return nil
			}
			gathered = time.Now().Add(gatherFor)
		}
		step.Pause(ctx, changed, time.Until(gathered))
	}
	return err
}

// reread asks the API server whether a pod that the watch shows running has begun terminating.
// One answer serves all the requests for the target that came before it.
func (h *Hooks) reread(ctx context.Context, c *call) error {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	if err := h.rereading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.rereading.Release(1)
	if c.checked {
		return nil
	}
	began := time.Now()
	pods, err := h.Pods()
	asked := map[string]bool{}
	for _, pod := range pods {
		if err == nil && pod.DeletionTimestamp == nil && !asked[pod.Namespace] && prestop.Targets(pod, h.Settings.Port)[c.target] > 0 {
			asked[pod.Namespace], err = true, h.RereadPods(ctx, pod.Namespace)
		}
	}
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for other := range h.calls {
		other.checked = other.checked || other.target == c.target && other.at.Before(began)
	}
	return nil
}

// isExplained reports whether the watch alone shows a pod that the request is likely to be from.
func (h *Hooks) isExplained(c *call) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.unclaimed(c)) > 0
}

// unclaimed returns the pods with this target whose requests have not been matched yet.
func (h *Hooks) unclaimed(c *call) []*leaver {
	var leavers []*leaver
	for _, l := range h.leavers {
		recent := !l.began.Before(c.at.Add(-gatherFor))
		if l.hooks[c.target] > 0 && l.claimed[c.target].IsZero() && (recent || l.free.Err() == nil) {
			leavers = append(leavers, l)
		}
	}
	return leavers
}

// identify returns the pods that the request may be from. Where the numbers do not add up, that is
// every terminating pod with its target.
func (h *Hooks) identify(c *call) []*leaver {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.survey(); err == nil && c.checked && !c.matched {
		h.match(c)
	}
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

// match sets aside the pods and the requests that are not accounted for yet, if they are equal in
// number. Later requests are then not from these pods, and need not wait for them.
func (h *Hooks) match(c *call) {
	leavers, expected := h.unclaimed(c), 0
	for _, l := range leavers {
		expected += l.hooks[c.target]
	}
	var calls []*call
	for other := range h.calls {
		if other.target == c.target && other.checked && !other.matched && !other.identified {
			calls = append(calls, other)
		}
	}
	if len(calls) != expected {
		return
	}
	for _, l := range leavers {
		l.claimed[c.target] = time.Now()
	}
	for _, other := range calls {
		other.matched = true
	}
}
