package pods

import (
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/step"
)

// defaultStickyLimit applies to a pod that sets an idle time and no limit.
const defaultStickyLimit = time.Hour

// stickyWait is the wait for the clients that a balancer has bound to one pod.
type stickyWait struct {
	began, lastUsed time.Time
}

// until returns when the pod may go if no bound client comes before then.
func (s *stickyWait) until(seen time.Time, idle, limit time.Duration) (end time.Time, atLimit bool) {
	if s.began.IsZero() {
		// A client bound a moment ago has yet to show, so the first wait is always a full one.
		s.began, s.lastUsed = time.Now(), time.Now()
	}
	if seen.After(s.lastUsed) {
		s.lastUsed = seen
	}
	if end = s.lastUsed.Add(idle); end.Before(s.began.Add(limit)) {
		return end, false
	}
	return s.began.Add(limit), true
}

// keepStickyClients stops new clients from reaching the pod, and waits for those that have a
// session on it. The pod stays in its Services meanwhile, or an ingress would drop its server.
func (mv *move) keepStickyClients(p pass) (string, error) {
	idle := mv.durationAnnotation(StickyIdleAnnotation, 0)
	if idle == 0 || !mv.wasReady && mv.plan.Method != Stay {
		return "", nil
	}
	limit := mv.durationAnnotation(StickyLimitAnnotation, max(idle, defaultStickyLimit))
	mv.leaving = true
	reach := mv.Balancers.Reach(mv.target())
	if reach.Direct && !reach.ControllerOnly {
		if _, waiting := mv.Balancers.RemovePod(mv.target()); waiting != "" {
			return waiting, nil
		}
	}
	// The balancer can tell its health checks from clients. The table cannot, where they are HTTP.
	seen := reach.LastUsed
	if seen.IsZero() {
		seen = mv.Traffic.Judge(mv.gate()).LastUsed
	}
	end, atLimit := mv.sticky.until(seen, idle, limit)
	switch {
	case step.Passed(end) && atLimit:
		mv.Notes.Add(fmt.Sprintf("%s still has bound clients at its limit of %s", mv.name, limit))
	case step.Passed(end):
	case p.budget.Forced && step.Passed(mv.stopBy(p).Add(-mv.settle())):
		mv.Notes.Loss(mv.name + " may still have bound clients, and the deadline has come")
	default:
		mv.detail = "free in " + time.Until(end).Round(time.Second).String()
		return fmt.Sprintf("%s without a bound client", idle), nil
	}
	return "", nil
}
