package lbderegister

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// podRecheck paces the readings that catch a controller registering a leaving pod again.
const podRecheck = 10 * time.Second

// lastUsedFor is how long a reading says anything about a pod's idleness.
const lastUsedFor = 5 * time.Second

// Pod is a pod as a balancer knows it.
type Pod struct {
	UID   string
	Addrs []netip.Addr
}

func (p Pod) is(m Member) bool { return !m.OnNode && slices.Contains(p.Addrs, m.Addr) }

// Reach says how the balancers reach a pod directly.
type Reach struct {
	// Searching is true until the rest can be relied on.
	Searching bool
	// Unsure means that a balancer may have been missed.
	Unsure bool
	// Unseen says why a balancer may still be sending to the pod, and completes "as ...".
	Unseen string
	// Direct means that some group holds the pod, and Settle is the longest of their settle times.
	Direct bool
	Settle time.Duration
	// ControllerOnly means that the pod leaves one of them only by leaving its Service.
	ControllerOnly bool
	// LastUsed is when one of them last gave the pod a client. Zero means unknown.
	LastUsed time.Time
}

// targetsOf returns the targets that are the pod, or were until they left.
func (g *group) targetsOf(pod Pod) []Target {
	var targets []Target
	for target, e := range g.removals {
		if e.pod == pod.UID {
			targets = append(targets, target)
		}
	}
	for target, uid := range g.returning {
		if uid == pod.UID {
			targets = append(targets, target)
		}
	}
	for _, m := range g.Members {
		if pod.is(m) && g.removals[m.Target] == nil && g.returning[m.Target] == "" {
			targets = append(targets, m.Target)
		}
	}
	return targets
}

// Reach starts the search if need be, and changes nothing.
func (s *Set) Reach(pod Pod) Reach {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startSearch()
	reach := Reach{Searching: !s.searched(s.search.complete), Unsure: !s.search.complete || s.search.partial || s.search.err != nil}
	if s.search.partial {
		reach.Unseen = "the balancers were looked for before the pods could be listed"
	}
	outOfSight := false
	for _, g := range s.groups {
		if len(g.targetsOf(pod)) == 0 {
			continue
		}
		reach.Direct, reach.Settle = true, max(reach.Settle, g.Settle)
		reach.ControllerOnly = reach.ControllerOnly || g.ControllerOnly
		for _, e := range g.removals {
			if e.pod == pod.UID && e.confirmedAt.IsZero() && g.err != nil {
				reach.Unseen = "its removal from " + g.Name + " failed"
			}
		}
		for _, m := range g.Members {
			if !pod.is(m) || m.LastUsed.IsZero() {
				continue
			}
			outOfSight = outOfSight || time.Since(g.readAt) > lastUsedFor
			if m.LastUsed.After(reach.LastUsed) {
				reach.LastUsed = m.LastUsed
			}
		}
	}
	for _, g := range s.unseen {
		if slices.ContainsFunc(pod.Addrs, func(addr netip.Addr) bool { return slices.Contains(g.Unseen, addr) }) {
			reach.Direct, reach.ControllerOnly, reach.Settle = true, true, max(reach.Settle, g.Settle)
			outOfSight = true
		}
	}
	if outOfSight {
		reach.LastUsed = time.Time{}
	}
	return reach
}

// AwaitHealthy names a group that sends to the pod and has fewer than need of the others healthy.
func (s *Set) AwaitHealthy(pod Pod, others []Pod, need int) (group string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		healthy := func(p Pod) bool {
			return slices.ContainsFunc(g.Members, func(m Member) bool { return m.State == Healthy && p.is(m) })
		}
		if healthy(pod) && len(slices.DeleteFunc(slices.Clone(others), func(p Pod) bool { return !healthy(p) })) < need {
			g.refreshAfter(healthInterval)
			return g.Name
		}
	}
	return ""
}

// CheckPod returns what to wait for while the pod is the last healthy target of a group that has
// another on its way.
func (s *Set) CheckPod(pod Pod, deadlines step.Deadlines) (waiting string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		for _, m := range g.Members {
			if !pod.is(m) || g.removals[m.Target] != nil || step.Passed(deadlines.PeerBy()) {
				continue
			}
			// The pod may have waited long for its turn, and its peers have changed since.
			if g.err == nil && time.Since(g.readAt) > podRecheck {
				g.refreshAfter(0)
				return "a fresh reading of " + g.Name
			}
			if missing, starting := g.lacks(m, func(other Member) bool { return pod.is(other) || g.removals[other.Target] != nil }); starting {
				g.refreshAfter(healthInterval)
				return g.describe(missing, m)
			}
		}
	}
	return ""
}

// RemovePod takes the pod out of every group that holds it. It returns what it is waiting for, or
// else when the last one let go, which is zero if none held it.
func (s *Set) RemovePod(pod Pod) (at time.Time, waiting string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var last Removal
	for _, g := range s.groups {
		for _, target := range g.targetsOf(pod) {
			g.refreshAfter(podRecheck)
			switch e := g.want(target, pod.UID); {
			case !e.confirmedAt.IsZero():
				last.add(e.confirmedAt, g.Settle)
			case g.err != nil:
				s.options.Notes.Add("a pod may still be a target of " + g.Name + " when it stops, as its removal failed")
				last.add(e.wantedAt, g.Settle)
			default:
				waiting = g.Name + " to confirm its removal"
			}
		}
	}
	return last.At, waiting
}

// RestorePod has a pod registered again that is staying after all.
func (s *Set) RestorePod(pod Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		for target, e := range g.removals {
			if e.pod == pod.UID {
				delete(g.removals, target)
				g.returning[target] = pod.UID
				g.changed.Wake()
			}
		}
	}
}

// ForgetPod stops keeping a pod out that has ended: its address may pass to another.
// It waits a moment for the pod's slots to be vacated, as the machine may be released next.
func (s *Set) ForgetPod(pod Pod) {
	var vacating []*group
	s.mu.Lock()
	for _, g := range s.groups {
		maps.DeleteFunc(g.returning, func(_ Target, uid string) bool { return uid == pod.UID })
		for target, e := range g.removals {
			if e.pod == pod.UID {
				delete(g.removals, target)
				if g.hasSlots() {
					g.end(target)
					vacating = append(vacating, g)
				}
			}
		}
	}
	s.mu.Unlock()
	s.awaitVacate(vacating)
}
