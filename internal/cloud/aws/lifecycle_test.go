package aws

import (
	"net/http"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

var (
	hookOnly = config.AWS{AutoScaling: true, LifecycleHook: "nodeagent"}
	ourHook  = awsfake.Hook{HeartbeatTimeout: 30 * time.Second}
)

func (w *world) serve(hookDelay time.Duration, hooks ...awsfake.Hook) *awsfake.ASG {
	asg := w.cloud.AddASG(awsfake.ASGOptions{Hooks: hooks, HookDelay: hookDelay})
	asg.Add(w.node)
	w.start()
	w.expect("withdraw")
	return asg
}

func (w *world) expectCompleted() {
	w.Helper()
	if got := w.node.HookResults(); len(got) != 1 || got[0].Hook != "nodeagent" || got[0].Result != "CONTINUE" || got[0].TimedOut {
		w.Fatalf("hook results: %+v\n%s", got, &w.log)
	}
}

func (w *world) expectNoMoreCalls() {
	w.Helper()
	w.wait(time.Minute)
	w.cloud.ClearRecords()
	w.wait(2 * time.Minute)
	if calls := w.cloud.Calls(); len(calls) > 0 {
		w.Errorf("still calling %s", calls[0].Action)
	}
}

func TestHookIsHeldForTheWholeDrainAndOnlyOursIsCompleted(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		asg := w.serve(0, awsfake.Hook{Name: "Terminate-LC-Hook"}, ourHook)
		w.expectNoMoreCalls()
		limit := time.Now().Add(3000 * time.Second)
		asg.Terminate(w.node)
		w.wait(time.Second)
		n := w.expect("notify", "notify")
		if n.Source != trigger.LifecycleHook || !n.Forced || !n.Permanent || !n.Replaced || !n.Deadline.Before(limit) || limit.Sub(n.Deadline) > 10*time.Second {
			w.Errorf("notice %+v, for a cap at %v", n, limit)
		}
		w.wait(5 * time.Minute)
		if got := w.node.HookResults(); len(got) != 0 {
			w.Fatalf("the hook ended in mid-drain: %+v", got)
		}
		w.notices[0].Release()
		n.Release()
		w.expectNoMoreCalls()
		w.expectCompleted()
	})
}

func TestTheDrainStartsWhileAutoScalingHangs(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		asg := w.serve(0, awsfake.Hook{HeartbeatTimeout: 5 * time.Minute})
		undo := w.cloud.Hang("autoscaling:*")
		asg.Terminate(w.node)
		w.wait(time.Second)
		w.expect("notify").Release()
		w.wait(2 * time.Minute)
		undo()
		w.wait(time.Minute)
		w.expectCompleted()
	})
}

func TestAHookThatBecomesActiveLateIsCompletedAlsoAfterARestart(t *testing.T) {
	for _, restart := range []bool{false, true} {
		scenario(t, hookOnly, func(w *world) {
			w.serve(5*time.Minute, ourHook).Terminate(w.node)
			w.wait(10 * time.Second)
			w.expect("notify", "notify").Release()
			if restart {
				w.start()
				w.expect("notify", "notify").Release()
			}
			w.wait(5 * time.Minute)
			w.expectCompleted()
		})
	}
}

func TestARestartAfterCompletionGivesUpWhileAnotherHookWaits(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		w.serve(0, ourHook, awsfake.Hook{Name: "theirs"}).Terminate(w.node)
		w.node.CompleteHook("nodeagent", "CONTINUE")
		w.start()
		w.expect("notify", "notify").Release()
		w.expectNoMoreCalls()
		w.expectCompleted()
	})
}

func TestWithoutOurHookTheNodeStillDrains(t *testing.T) {
	for _, hooks := range [][]awsfake.Hook{nil, {{Name: "theirs"}}, {{Launch: true}}} {
		scenario(t, hookOnly, func(w *world) {
			w.serve(time.Minute, hooks...).Terminate(w.node)
			w.wait(time.Second)
			w.expect("notify").Release()
			w.wait(3 * time.Minute)
			if calls := w.cloud.Calls("autoscaling:Complete*", "autoscaling:Record*"); len(calls) > 0 {
				w.Errorf("called %s", calls[0].Action)
			}
			w.loggedOnce("no termination hook")
		})
	}
}

func TestStandbyAndDetachStartNoDrain(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		asg := w.serve(0, ourHook)
		asg.Standby(w.node)
		w.wait(time.Minute)
		asg.Add(w.node)
		asg.Detach(w.node)
		w.wait(time.Minute)
		w.node.SetMetadata(awsfake.LifecyclePath, "Levitating")
		w.wait(time.Minute)
		w.expect()
		w.loggedOnce("malformed")
	})
}

func TestAReturnToTheWarmPool(t *testing.T) {
	for _, restart := range []bool{false, true} {
		scenario(t, hookOnly, func(w *world) {
			asg := w.serve(time.Minute, ourHook)
			asg.ReturnToWarmPool(w.node, "Warmed:Running")
			w.wait(time.Second)
			n := w.expect("notify", "notify")
			if restart {
				w.start()
				w.wait(2 * time.Minute)
				n = w.expect("notify")
			}
			if n.Permanent || n.Replaced || !n.Forced || n.Deadline.IsZero() {
				w.Errorf("notice %+v", n)
			}
			n.Release()
			w.wait(2 * time.Minute)
			w.expectCompleted()
			asg.Add(w.node)
			w.wait(time.Second)
			w.expect("withdraw")
		})
	}
}

func TestAFreshPoolInstanceIsLeftAlone(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		w.cloud.AddASG(awsfake.ASGOptions{Hooks: []awsfake.Hook{ourHook}}).AddWarm(w.node, "Warmed:Running")
		w.start()
		w.expectNoMoreCalls()
		w.expect()
	})
}

func TestDeniedHeartbeatsBringTheDeadlineCloser(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		w.cloud.Deny("autoscaling:RecordLifecycleActionHeartbeat")
		w.serve(0, awsfake.Hook{HeartbeatTimeout: 2 * time.Minute}).Terminate(w.node)
		w.wait(100 * time.Second)
		if left := time.Until(w.expect("notify", "notify", "notify").Deadline); left <= 0 || left >= 20*time.Second {
			w.Errorf("the deadline is %v away, and the hook times out in 20 s", left)
		}
		w.loggedOnce("autoscaling:RecordLifecycleActionHeartbeat on asg-")
	})
}

func TestTheHookIsCompletedWhenItCannotBeDescribed(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		w.cloud.Deny("autoscaling:DescribeLifecycleHooks")
		w.serve(0, ourHook).Terminate(w.node)
		w.wait(time.Minute)
		w.node.FailMetadata(awsfake.LifecyclePath, http.StatusNotFound)
		w.wait(time.Minute)
		w.expect("notify").Release()
		w.wait(time.Second)
		w.expectCompleted()
	})
}
