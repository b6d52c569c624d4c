package awsfake

import (
	"cmp"
	"slices"
	"time"
)

// Hook is a lifecycle hook. Its times may be shorter than AWS allows; the API rounds them up to seconds.
type Hook struct {
	Name             string        // default "nodeagent"
	Launch           bool          // a launch hook: it is listed, and never goes live
	HeartbeatTimeout time.Duration // default 1 h
	GlobalTimeout    time.Duration // the cap; default: the lesser of 48 h and 100 heartbeat timeouts
	DefaultResult    string        // default "ABANDON"
}

func (h Hook) withDefaults() Hook {
	h.Name, h.DefaultResult = cmp.Or(h.Name, "nodeagent"), cmp.Or(h.DefaultResult, "ABANDON")
	h.HeartbeatTimeout = cmp.Or(h.HeartbeatTimeout, time.Hour)
	h.GlobalTimeout = cmp.Or(h.GlobalTimeout, min(48*time.Hour, 100*h.HeartbeatTimeout))
	return h
}

// HookResult says how a hook let go of an instance.
type HookResult struct {
	Hook       string
	Result     string // "CONTINUE" or "ABANDON"
	TimedOut   bool
	Heartbeats int
	Time       time.Time
}

// HookResults returns the hooks that have ended for this instance, in order. Those that an ABANDON skipped are absent.
func (i *Instance) HookResults() []HookResult {
	defer i.cloud.lock()()
	return slices.Clone(i.hookResults)
}

// CompleteHook ends a live hook as its owner would, unrecorded, and reports whether it was live.
func (i *Instance) CompleteHook(name, result string) bool {
	defer i.cloud.lock()()
	action := i.actions[name]
	if action != nil {
		action.end(result, false)
	}
	return action != nil
}

// lifecycleAction is a live hook on one instance.
type lifecycleAction struct {
	Hook
	instance   *Instance
	limit      time.Time
	heartbeats int
	then       func(abandoned bool)
}

func (a *ASG) runHooks(i *Instance, state string, then func(abandoned bool)) {
	hooks := where(a.Hooks, func(h Hook) bool { return !h.Launch })
	if len(hooks) == 0 {
		then(false)
		return
	}
	i.lifecycle, i.actions = state, map[string]*lifecycleAction{}
	for _, h := range hooks {
		i.actions[h.Name] = &lifecycleAction{Hook: h, instance: i, limit: time.Now().Add(h.GlobalTimeout), then: then}
		i.actions[h.Name].startTimeout()
	}
}

func (l *lifecycleAction) startTimeout() {
	heartbeats := l.heartbeats
	l.instance.cloud.after(min(l.HeartbeatTimeout, time.Until(l.limit)), func() {
		if l.instance.actions[l.Name] == l && l.heartbeats == heartbeats {
			l.end(l.DefaultResult, true)
		}
	})
}

func (l *lifecycleAction) end(result string, timedOut bool) {
	i := l.instance
	i.hookResults = append(i.hookResults, HookResult{l.Name, result, timedOut, l.heartbeats, time.Now()})
	delete(i.actions, l.Name)
	if result == "ABANDON" {
		clear(i.actions)
	}
	if len(i.actions) == 0 {
		l.then(result == "ABANDON")
	}
}
