package elb

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestThrottlingHoldsTheLabelOnlyForAGroupWithFewHealthyTargets(t *testing.T) {
	for healthy, want := range map[int]time.Duration{30: 0, 6: 15 * time.Second} {
		scenario(t, func(w *world) {
			f := w.newFleet(30, 1, 1)
			clb := w.cloud.AddClassic(awsfake.ClassicOptions{})
			clb.Seed(f.instances...)
			for _, node := range f.instances[healthy:] {
				f.groups[0].SetHealth(node.Target(nodePort), awsfake.FailedChecks)
			}
			w.scanAtOnce(f.agents)
			time.AfterFunc(time.Minute, w.cloud.Inject(awsfake.Fault{Action: "elasticloadbalancing:*", Code: "Throttling"}))
			start := time.Now()
			d := f.leave(5*time.Minute, nil)[0]
			if took := d.labeledAt.Sub(start).Truncate(time.Second); took != want {
				w.Errorf("with %d healthy targets, the label took %v", healthy, took)
			}
			if d.answer.State != step.StateDone || len(f.groups[0].Targets()) != 29 || len(w.cloud.Calls("*:DeregisterInstances*")) != 1 {
				w.Errorf("%s: %s", d.answer.State, d.answer.Text)
			}
		})
	}
}

func TestScarceCallsGoToRemovalsFirst(t *testing.T) {
	scenario(t, func(w *world) {
		f := w.newFleet(30, 1, 5)
		w.scanAtOnce(f.agents)
		w.cloud.SetThrottle(awsfake.Throttle{Burst: 1, PerSecond: 1, Shared: true})
		// The one reading that is granted at first arrives after the others' refusals, and must not be wasted.
		w.bodyTakes = 10 * time.Millisecond
		w.drain(f.agents[0])
		calls := slices.DeleteFunc(w.cloud.Calls("elasticloadbalancing:*"), func(c awsfake.Call) bool { return c.Throttled })
		// Each group takes a reading, a removal and a read-back. The listing takes three calls.
		if len(calls) != 3*5+3 {
			w.Fatalf("%d calls", len(calls))
		}
		// The first read-back may have begun before the throttling did.
		if late := slices.IndexFunc(calls[2*5+1:], func(c awsfake.Call) bool { return c.Action == "elasticloadbalancing:DeregisterTargets" }); late >= 0 {
			w.Errorf("call %d was a removal", 2*5+2+late)
		}
	})
}

func TestAThrottledRemovalDoesNotHoldBackItsReadBack(t *testing.T) {
	scenario(t, func(w *world) {
		f := w.newFleet(4, 1, 1)
		w.scanAtOnce(f.agents)
		w.cloud.Inject(awsfake.Fault{Action: "*:DeregisterTargets", Code: "Throttling"})
		time.AfterFunc(time.Second, func() { f.groups[0].Deregister(f.instances[0].Target(nodePort)) })
		if d := f.leave(10*time.Second, nil)[0]; d.answer.State != step.StateDone {
			w.Errorf("%s: %s", d.answer.State, d.answer.Text)
		}
	})
}

func TestThrottledRetriesLeaveALullForTheController(t *testing.T) {
	scenario(t, func(w *world) {
		f := w.newFleet(30, 1, 1)
		w.scanAtOnce(f.agents)
		w.cloud.Inject(awsfake.Fault{Action: "elasticloadbalancing:*", Code: "Throttling"})
		f.leave(2*time.Minute, nil)
		// The first two calls are not retries.
		calls := w.cloud.Calls("elasticloadbalancing:*")[2:]
		for _, call := range calls {
			if sent := call.Time.Add(-w.latency); sent.Sub(sent.Truncate(pauseEvery)) < pauseFor {
				w.Errorf("a retry at %v", sent)
			}
		}
		if len(calls) < 30 {
			w.Errorf("only %d retries", len(calls))
		}
	})
}

// It may be the only healthy target in a zone of which the record knows nothing.
func TestThrottlingHoldsTheLabelOfANodeThatTheScanDidNotCount(t *testing.T) {
	scenario(t, func(w *world) {
		f := w.newFleet(30, 1, 1)
		w.scanAtOnce(f.agents)
		p := w.agent(f.join())
		time.AfterFunc(time.Minute, w.cloud.Inject(awsfake.Fault{Action: "elasticloadbalancing:*", Code: "Throttling"}))
		start := time.Now()
		var d departure
		if d.run(w, p, 5*time.Minute); d.labeledAt.Sub(start) < 15*time.Second {
			w.Errorf("the label took %v", d.labeledAt.Sub(start))
		}
	})
}
