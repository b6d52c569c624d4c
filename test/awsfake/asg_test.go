package awsfake_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

func (w *world) join(o awsfake.ASGOptions) *awsfake.ASG {
	o.Name = "workers"
	a := w.cloud.AddASG(o)
	a.Add(w.node)
	return a
}

// states gives the state in the API, then that in the metadata.
func (w *world) states() string {
	current := "absent"
	for _, i := range must(w.scaling.DescribeAutoScalingInstances(w.Context(), &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{w.node.ID}})).AutoScalingInstances {
		current = *i.LifecycleState
	}
	return current + " " + w.read(awsfake.LifecyclePath)
}

func (w *world) complete(hook, result string) string {
	_, err := w.scaling.CompleteLifecycleAction(w.Context(), &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: new("workers"), InstanceId: &w.node.ID, LifecycleHookName: &hook, LifecycleActionResult: &result,
	})
	if err != nil && strings.Contains(err.Error(), "ValidationError: No active Lifecycle Action found") {
		return "inactive"
	}
	return code(0, err)
}

func TestTerminationWaitsForTheGroupsAndThenEveryHook(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{})
		a := w.join(awsfake.ASGOptions{TargetGroups: []*awsfake.TargetGroup{g}, Hooks: []awsfake.Hook{{}, {Name: "other"}, {Name: "launch", Launch: true}}})
		w.is(must(w.scaling.DescribeAutoScalingGroups(w.Context(), nil)).AutoScalingGroups[0].TargetGroupARNs, []string{g.ARN})
		w.is(w.states(), "InService InService")
		a.Terminate(w.node)
		pass(299 * time.Second)
		w.is(w.health(g)[80], awsfake.Draining)
		w.is(w.states(), "Terminating Terminated")
		w.is(w.complete("nodeagent", "CONTINUE"), "inactive")
		pass(time.Second)
		w.is(w.complete("wrong", "CONTINUE"), "inactive")
		w.is(w.complete("nodeagent", "CONTINUE"), "ok")
		w.is(w.complete("nodeagent", "CONTINUE"), "inactive")
		w.is(w.states(), "Terminating:Wait Terminated")
		w.is(w.powerEvents(), "[]")
		w.is(w.node.CompleteHook("other", "CONTINUE"), true)
		w.is(w.states(), "Terminating:Proceed Terminated")
		w.is(w.powerEvents(), "[off]")
		pass(180 * time.Second)
		w.is(w.states(), "absent Terminated")
		w.is(w.powerEvents(), "[cut]")
	})
}

func TestHeartbeatsLastOnlyUntilTheCap(t *testing.T) {
	for beats, want := range map[int]time.Duration{0: 30 * time.Second, 2: 70 * time.Second, 200: 3000 * time.Second} {
		onFakeClock(t, awsfake.Options{}, func(w *world) {
			a := w.join(awsfake.ASGOptions{Hooks: []awsfake.Hook{{HeartbeatTimeout: 30 * time.Second}, {Name: "skipped"}}})
			hook := must(w.scaling.DescribeLifecycleHooks(w.Context(), &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &a.Name})).LifecycleHooks[0]
			w.is(*hook.GlobalTimeout, 3000)
			start := time.Now()
			a.Terminate(w.node)
			for range beats {
				pass(20 * time.Second)
				result := code(w.scaling.RecordLifecycleActionHeartbeat(w.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
					AutoScalingGroupName: &a.Name, InstanceId: &w.node.ID, LifecycleHookName: hook.LifecycleHookName,
				}))
				w.is(result == "ok", time.Since(start) < want)
			}
			pass(time.Minute)
			results := w.node.HookResults()
			w.is([]any{len(results), results[0].Result, results[0].TimedOut, results[0].Time.Sub(start)}, []any{1, "ABANDON", true, want})
			w.is(w.node.Running(), false)
		})
	}
}

func TestOtherWaysOut(t *testing.T) {
	warm := func(a *awsfake.ASG, i *awsfake.Instance) { a.ReturnToWarmPool(i, "Warmed:Stopped") }
	for _, c := range []struct {
		leave                             func(*awsfake.ASG, *awsfake.Instance)
		early, late, result, final, power string
	}{
		{(*awsfake.ASG).Standby, "EnteringStandby Standby", "Standby Standby", "CONTINUE", "Standby Standby", "[]"},
		{(*awsfake.ASG).Detach, "Detaching Detached", "absent Detached", "CONTINUE", "absent Detached", "[]"},
		{(*awsfake.ASG).Terminate, "Terminating Terminated", "Terminating:Wait Terminated", "ABANDON", "Terminating:Retained Terminated", "[]"},
		{warm, "Warmed:Pending Warmed:Stopped", "Warmed:Pending:Wait Warmed:Stopped", "CONTINUE", "Warmed:Stopped Warmed:Stopped", "[off]"},
	} {
		onFakeClock(t, awsfake.Options{}, func(w *world) {
			b := w.cloud.AddClassic(awsfake.ClassicOptions{})
			a := w.join(awsfake.ASGOptions{Classics: []*awsfake.Classic{b}, Hooks: []awsfake.Hook{{}}, HookDelay: time.Minute, RetainOnAbandon: true})
			w.is(b.Health(w.node), awsfake.InService)
			c.leave(a, w.node)
			w.is(b.Health(w.node), awsfake.ClassicNotRegistered)
			w.is(w.states(), c.early)
			pass(time.Minute)
			w.is(w.states(), c.late)
			w.complete("nodeagent", c.result)
			w.is(w.states(), c.final)
			w.is(w.powerEvents(), c.power)
		})
	}
}

func TestTerminationWithNoHookAndBootInTime(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		w.join(awsfake.ASGOptions{}).Terminate(w.node)
		w.is(w.states(), "Terminating:Proceed Terminated")
		w.node.Boot()
		pass(time.Hour)
		w.is(w.powerEvents(), "[off]")
	})
}
