package pods

import (
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// The defaults of a pod that has only one of the two annotations, or a bad value in one.
const (
	defaultStickyIdle  = 30 * time.Minute
	defaultStickyLimit = time.Hour
)

// stickyWait is the wait for the clients that a balancer has bound to one pod.
type stickyWait struct {
	announced       bool
	began, lastUsed time.Time
}

// until returns when the pod may go if no bound client comes before then.
func (s *stickyWait) until(seen time.Time, idle, limit time.Duration) (end time.Time, atLimit bool) {
	if s.began.IsZero() {
		// A client bound a moment ago has yet to show, so the first wait is always a full one.
		s.began = time.Now()
		s.lastUsed = s.began
	}
	if seen.After(s.lastUsed) {
		s.lastUsed = seen
	}
	if end = s.lastUsed.Add(idle); !end.After(s.began.Add(limit)) {
		return end, false
	}
	return s.began.Add(limit), true
}

// stickyTimes returns an idle time of zero for a pod that keeps no sessions.
func (mv *move) stickyTimes() (idle, limit time.Duration) {
	_, hasIdle := mv.pod.Annotations[StickyIdleAnnotation]
	_, hasLimit := mv.pod.Annotations[StickyLimitAnnotation]
	if !hasIdle && !hasLimit {
		return 0, 0
	}
	idle = mv.durationAnnotation(StickyIdleAnnotation, defaultStickyIdle)
	return idle, mv.durationAnnotation(StickyLimitAnnotation, max(2*idle, defaultStickyLimit))
}

// keepStickyClients stops new clients from reaching the pod, and waits for those that have a
// session on it. The pod stays in its Services meanwhile, or an ingress would drop its server.
func (mv *move) keepStickyClients(p pass) (string, error) {
	idle, limit := mv.stickyTimes()
	mayHaveClients := mv.sticky.announced || mv.wasReady || kube.IsReady(mv.pod)
	// A pod that is out of its Services had its wait before the agent restarted.
	if idle == 0 || !mayHaveClients || !mv.exit.leftServices.IsZero() {
		return "", nil
	}
	if !mv.sticky.announced {
		// Turning new clients away is a disruption already.
		if mv.plan.Method != Stay {
			if waiting, err := mv.disrupt(p, mv.outOfTime(p), nil); waiting != "" || err != nil {
				return waiting, err
			}
		}
		mv.turnAwayNewClients()
		mv.sticky.announced = true
		mv.warnOfShortDrain(p, limit)
	}
	reach := mv.Balancers.Reach(mv.target())
	if reach.Direct && !reach.ControllerOnly {
		if _, waiting := mv.Balancers.RemovePod(mv.target()); waiting != "" {
			return waiting, nil
		}
	}
	// The balancer can tell its health checks from clients. The table cannot, where they are HTTP.
	seen := reach.LastUsed
	if seen.IsZero() || reach.Unsure {
		if inTable := mv.verdict.LastUsed; inTable.After(seen) {
			seen = inTable
		}
	}
	end, atLimit := mv.sticky.until(seen, idle, limit)
	switch {
	case step.Passed(end) && atLimit:
		mv.facts.Sessions = mv.sticky.lastUsed.After(mv.sticky.began)
		mv.Notes.Add(fmt.Sprintf("%s may still have bound clients at its limit of %s", mv.name, limit))
	case step.Passed(end):
	case p.deadlines.Forced && step.Passed(mv.stickyBy(p)):
		mv.facts.Sessions = true
		mv.Notes.Add(mv.name + " may still have bound clients, and the deadline has come")
	default:
		mv.detail = "free in " + time.Until(end).Round(time.Second).String()
		return fmt.Sprintf("%s without a bound client", idle), nil
	}
	return "", nil
}

// stickyBy leaves the pod time to leave its Services and stop.
func (mv *move) stickyBy(p pass) time.Time { return mv.stopBy(p).Add(-mv.settle() - 5*time.Second) }

func (mv *move) warnOfShortDrain(p pass, limit time.Duration) {
	left := max(0, time.Until(mv.stickyBy(p)))
	if limit <= left || mv.undoing {
		return
	}
	then := "the drain will fail"
	if p.deadlines.Forced {
		then = "they will lose their sessions"
	}
	message := fmt.Sprintf("its limit for bound clients is %s, but this drain has only %s for them: if they stay longer, %s; "+
		"raise nodeagent/timeout on the Node before a drain, as far as its trigger allows, or lower %s", limit, left.Round(time.Second), then, StickyLimitAnnotation)
	mv.Warn(mv.pod, "StickyLimitTooLong", message)
	mv.Notes.Add(mv.name + ": " + message)
}
