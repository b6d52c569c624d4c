package drain

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// notices are the triggers that want the node to leave.
type notices map[trigger.Source]held

type held struct {
	trigger.Notice
	// answered means that a drain has ended since it came, so its deadline binds no later one.
	answered bool
}

// add fixes the notice's deadline. A repeat can only bring it closer.
func (all notices) add(n trigger.Notice, timeout time.Duration) (isNew bool) {
	old, repeat := all[n.Source]
	if old.answered && n.Forced && !old.Forced || old.Tentative && !n.Tentative {
		old, repeat = held{}, false // the earlier notice asked for less, so this one counts as new
	}
	now := time.Now()
	deadline := now.Add(timeout)
	if repeat {
		deadline = old.Deadline
	}
	// Counting from now puts the deadline on the monotonic clock, which a change of the time leaves alone.
	if left := n.Deadline.Sub(now); !n.Deadline.IsZero() && left < deadline.Sub(now) {
		deadline = now.Add(left)
	}
	n.Deadline = deadline
	all[n.Source] = held{Notice: n, answered: old.answered}
	return !repeat
}

// byDeadline returns the notices with the nearest deadline first, and the answered ones last.
// An operator's request comes after a forced notice: its timeout is no reason to cut a shutdown's drain short.
func (all notices) byDeadline() []held {
	forced := slices.ContainsFunc(slices.Collect(maps.Values(all)), func(n held) bool { return n.Forced && !n.answered })
	rank := func(n held) int {
		switch {
		case n.answered:
			return 2
		case forced && n.Source == trigger.Request, n.Source == trigger.Eviction:
			return 1
		}
		return 0
	}
	return slices.SortedFunc(maps.Values(all), func(a, b held) int {
		return cmp.Or(rank(a)-rank(b), a.Deadline.Compare(b.Deadline), cmp.Compare(a.Source, b.Source))
	})
}

// deadlines needs at least one notice.
func (all notices) deadlines(start time.Time) step.Deadlines {
	deadlines := step.Deadlines{Start: start, Deadline: all.byDeadline()[0].Deadline, Tainted: true, Tentative: true}
	_, deadlines.ExternalEvictor = all[trigger.Eviction]
	// Another tool's drain asks for nothing that a second trigger would not.
	if deadlines.ByOthers = deadlines.ExternalEvictor && len(all) == 1; !deadlines.ByOthers {
		all = maps.Clone(all)
		delete(all, trigger.Eviction)
	}
	for _, n := range all {
		deadlines.Tainted, deadlines.Tentative = deadlines.Tainted && n.Source == trigger.Taint, deadlines.Tentative && n.Tentative
		deadlines.Held = deadlines.Held || n.Source == trigger.Shutdown || n.Source == trigger.LifecycleHook
		deadlines.Forced = deadlines.Forced || n.Forced
		// A request's --force was given for the pods that it selects, and another trigger moves them all.
		deadlines.Permanent = deadlines.Permanent || n.Permanent && (n.Source != trigger.Request || len(all) == 1)
		deadlines.Replaced, deadlines.Reboots = deadlines.Replaced || n.Replaced, deadlines.Reboots || n.Reboots
		deadlines.ShuttingDown, deadlines.PowersOff = deadlines.ShuttingDown || n.Source == trigger.Shutdown, deadlines.PowersOff || n.PowersOff
		deadlines.ExternalEvictor = deadlines.ExternalEvictor || n.Source == trigger.Cordon || n.Source == trigger.Taint || n.Source == trigger.LifecycleHook
	}
	if deadlines.Deadline.Before(start) {
		deadlines.Deadline = start
	}
	return deadlines
}

func (all notices) list() []trigger.Notice {
	var list []trigger.Notice
	for _, n := range all.byDeadline() {
		list = append(list, n.Notice)
	}
	return list
}

// leavePodsOut reports whether none of them asks for every pod to be moved.
func (all notices) leavePodsOut() bool {
	return len(all) > 0 && !slices.ContainsFunc(all.list(), func(n trigger.Notice) bool { return !n.SomePods && n.Source != trigger.Eviction })
}

func (all notices) anyForced() bool {
	return slices.ContainsFunc(all.list(), func(n trigger.Notice) bool { return n.Forced })
}

// renewIfAllAnswered gives notices that had their drain the time for another, if no other sets it.
func (all notices) renewIfAllAnswered(timeout func(trigger.Source) time.Duration) {
	if !all.byDeadline()[0].answered {
		return
	}
	for source, n := range all {
		n.Deadline = time.Now().Add(timeout(source))
		all[source] = held{Notice: n.Notice}
	}
}

// hurry brings every deadline forward to the moment.
func (all notices) hurry(moment time.Time) {
	for source, n := range all {
		if n.Deadline.After(moment) {
			n.Deadline = moment
			all[source] = n
		}
	}
}

func (all notices) markAnswered() {
	for source, n := range all {
		all[source] = held{Notice: n.Notice, answered: true}
	}
}

func release(list []trigger.Notice) {
	for _, n := range list {
		if n.Release != nil {
			n.Release()
		}
	}
}

// renewTentative keeps the time that was spent waiting for a tool from counting against another trigger.
func (all notices) renewTentative(timeout func(trigger.Source) time.Duration) {
	for source, n := range all {
		if n.Tentative {
			n.Deadline = time.Now().Add(timeout(source))
			all[source] = n
		}
	}
}
