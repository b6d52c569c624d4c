package elb

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

var accountLimit = awsfake.Throttle{Burst: 40, PerSecond: 10, Shared: true}

// largeAccount makes 1,000 untagged groups in one VPC. Every node is in the same 10.
func (w *world) largeAccount(nodes int) (agents []*Provider, instances []*awsfake.Instance) {
	f := w.newFleet(nodes, nodes, 10)
	return f.agents, f.instances
}

// scanAtOnce leaves the record that the scanner would, and then turns the limits on.
func (w *world) scanAtOnce(agents []*Provider) {
	w.latency = 0
	w.cloud.SetThrottle(awsfake.Throttle{})
	rec := &record{}
	rec.setNodes(w.nodes)
	agents[0].scan(w.Context(), agents[0].api, rec)
	w.data = rec.encode()
	for _, p := range agents {
		p.remember(w.data, rec.Complete)
		w.must(p.api.Authenticate(w.Context()))
	}
	w.limit()
}

func (w *world) limit() {
	w.latency = 50 * time.Millisecond
	w.cloud.SetThrottle(accountLimit)
	w.cloud.ClearRecords()
	w.takeCost()
}

func (w *world) drain(p *Provider) {
	var d departure
	if d.run(w, p, 5*time.Minute); d.answer.State != step.StateDone {
		w.Errorf("%s: %s", d.answer.State, d.answer.Text)
	}
}

// removals returns when the first and the last were accepted.
func (w *world) removals(start time.Time) (first, last time.Duration) {
	const want = 10
	calls := slices.DeleteFunc(w.cloud.Calls("*:DeregisterTargets"), func(c awsfake.Call) bool { return c.Error != "" })
	if len(calls) != want {
		w.Fatalf("%d deregistrations, want %d", len(calls), want)
	}
	return calls[0].Time.Sub(start), calls[want-1].Time.Sub(start)
}

// onFakeClock lends a benchmark the *testing.T that synctest asks for.
func onFakeClock(b *testing.B, run func(*world)) {
	for b.Loop() {
		test := testing.InternalTest{Name: b.Name(), F: func(t *testing.T) { scenario(t, run) }}
		if !testing.RunTests(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{test}) {
			b.FailNow()
		}
	}
}

func TestADrainInALargeAccountKeepsToItsCalls(t *testing.T) {
	scenario(t, func(w *world) {
		agents, _ := w.largeAccount(3)
		w.scanAtOnce(agents)
		w.drain(agents[1])
		if w.removals(time.Now()); w.elbCalls() > 40 {
			w.Errorf("%d calls", w.elbCalls())
		}
	})
}

// At the lower rate the removals fit into a drain. Their read-backs come last, and may not.
func TestThrottlingIsOutlasted(t *testing.T) {
	for rate, mustConfirm := range map[float64]bool{1: true, 0.2: false} {
		scenario(t, func(w *world) {
			agents, _ := w.largeAccount(3)
			w.scanAtOnce(agents)
			w.cloud.SetThrottle(awsfake.Throttle{Burst: 1, PerSecond: rate, Shared: true})
			var d departure
			if d.run(w, agents[1], 5*time.Minute); mustConfirm && d.answer.State != step.StateDone {
				w.Errorf("%s: %s", d.answer.State, d.answer.Text)
			}
			w.removals(time.Now())
		})
	}
}

// SpotTrigger is set from spot_test.go, as package aws imports this one.
var SpotTrigger func(*awsclient.Client) trigger.Trigger

type firstNotice chan struct{}

func (c firstNotice) Notify(trigger.Notice)   { c <- struct{}{} }
func (c firstNotice) Withdraw(trigger.Source) { c <- struct{}{} }

// BenchmarkDrain runs on the real clock and sockets, from a spot notice that comes just after a poll.
func BenchmarkDrain(b *testing.B) {
	w := newWorld(b, awsfake.Start(b, awsfake.Options{}))
	agents, instances := w.largeAccount(50)
	w.scanAtOnce(agents)
	var slowest time.Duration
	calls, next := 0, 0
	for b.Loop() {
		p, node := agents[next], instances[next]
		if next++; next == len(agents) {
			b.Fatal("every node has been drained: lower -benchtime")
		}
		w.limit()
		ctx, cancel := context.WithCancel(b.Context())
		told := make(firstNotice, 2)
		go SpotTrigger(p.api.Client).Watch(ctx, told)
		<-told
		start := time.Now()
		node.Interrupt("terminate", time.Hour)
		<-told
		w.drain(p)
		cancel()
		first, _ := w.removals(start)
		slowest, calls = max(slowest, first), max(calls, w.elbCalls())
	}
	b.ReportMetric(slowest.Seconds(), "s-to-first")
	b.ReportMetric(float64(calls), "calls")
}

// BenchmarkDrainWithNothingLearned is the control.
func BenchmarkDrainWithNothingLearned(b *testing.B) {
	onFakeClock(b, func(w *world) {
		agents, _ := w.largeAccount(50)
		w.limit()
		start := time.Now()
		w.drain(agents[0])
		first, last := w.removals(start)
		b.ReportMetric(first.Seconds(), "s-to-first")
		b.ReportMetric(last.Seconds(), "s-to-last")
		b.ReportMetric(float64(w.elbCalls()), "calls")
	})
}

func atEachSize(b *testing.B, run func(b *testing.B, w *world, nodes int)) {
	for _, nodes := range []int{1000, 5000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) { onFakeClock(b, func(w *world) { run(b, w, nodes) }) })
	}
}

// BenchmarkIdleCost gives an hour's cost of the scanner, and of one of 20 other agents.
func BenchmarkIdleCost(b *testing.B) {
	atEachSize(b, func(b *testing.B, w *world, nodes int) {
		const hours, others = 6.0, 20
		f := w.newFleet(nodes, 1+others, 10)
		w.scanAtOnce(f.agents)
		scanner, readers := f.idle(hours * time.Hour)
		b.ReportMetric(float64(len(w.data))/1024, "record-KiB")
		b.ReportMetric(float64(readers.kubeRequests)/others/hours, "kube-requests/h")
		b.ReportMetric(float64(readers.recordBytes)/1024/others/hours, "kube-KiB/h")
		b.ReportMetric(float64(scanner.kubeRequests)/hours, "scanner-kube-requests/h")
		b.ReportMetric(float64(scanner.recordBytes)/1024/hours, "scanner-record-KiB/h")
		b.ReportMetric(float64(scanner.nodesListed)/hours, "scanner-nodes-listed/h")
		b.ReportMetric(float64(len(w.cloud.Calls()))/hours, "scanner-aws-calls/h")
		b.ReportMetric(float64(scanner.awsBytes)/1024/hours, "scanner-aws-KiB/h")
	})
}

// BenchmarkDrainCost has one node leave, after another has joined that no scan has seen.
func BenchmarkDrainCost(b *testing.B) {
	atEachSize(b, func(b *testing.B, w *world, nodes int) {
		f := w.newFleet(nodes, 1, 10)
		w.scanAtOnce(f.agents)
		f.join()
		w.drain(f.agents[0])
		w.removals(time.Now())
		spent := w.takeCost()
		b.ReportMetric(float64(w.elbCalls()), "elb-calls")
		b.ReportMetric(float64(spent.awsBytes)/1024, "aws-KiB")
		b.ReportMetric(float64(spent.kubeRequests), "kube-requests")
		b.ReportMetric(float64(spent.recordBytes)/1024, "record-KiB")
		b.ReportMetric(float64(spent.nodesListed), "nodes-listed")
	})
}

// BenchmarkLeavingAtOnce takes a tenth of the nodes away. A node is out once it has left all 10 groups.
func BenchmarkLeavingAtOnce(b *testing.B) {
	for _, c := range []struct {
		leaving    int
		timeout    time.Duration
		controller bool
	}{{50, 300 * time.Second, false}, {500, 170 * time.Second, false}, {500, time.Minute, true}} {
		b.Run(fmt.Sprintf("leaving=%d/controller=%t", c.leaving, c.controller), func(b *testing.B) {
			onFakeClock(b, func(w *world) {
				f := w.newFleet(10*c.leaving, c.leaving, 10)
				var controller *awsclient.Client
				if c.controller {
					controller = w.agent(f.instances[c.leaving]).api.Client
				}
				w.scanAtOnce(f.agents)
				time.Sleep(rand.N(time.Minute)) // The agents' lulls go by the clock.
				start := time.Now()
				reportDepartures(b, f, start, f.leave(c.timeout, controller))
			})
		})
	}
}

func reportDepartures(b *testing.B, f *fleet, start time.Time, departures []*departure) {
	var lastLabel time.Duration
	done := 0
	for _, d := range departures {
		if lastLabel = max(lastLabel, d.labeledAt.Sub(start)); d.answer.State == step.StateDone {
			done++
		}
	}
	b.ReportMetric(lastLabel.Seconds(), "s-to-last-label")
	b.ReportMetric(float64(done), "steps-done")
	for _, deadline := range []int{115, 170} {
		out, removals := f.timesOut(start, time.Duration(deadline)*time.Second)
		b.ReportMetric(float64(len(out)), fmt.Sprintf("out-by-%ds", deadline))
		b.ReportMetric(float64(removals), fmt.Sprintf("removals-by-%ds", deadline))
	}
	out, _ := f.timesOut(start, time.Since(start))
	for name, nth := range map[string]int{"first": 1, "median": len(departures) / 2, "last": len(departures)} {
		if nth <= len(out) {
			b.ReportMetric(out[nth-1].Seconds(), "s-to-"+name+"-out")
		}
	}
	calls := f.cloud.Calls("elasticloadbalancing:*")
	accepted := slices.DeleteFunc(slices.Clone(calls), func(c awsfake.Call) bool { return c.Throttled })
	b.ReportMetric(float64(len(accepted)), "calls-accepted")
	b.ReportMetric(float64(len(calls)-len(accepted)), "calls-throttled")
	b.ReportMetric(float64(f.takeCost().awsBytes)/(1<<20), "aws-MiB")
}

// BenchmarkThousandIdleAgents starts them within one second, with no record, and runs for an hour.
func BenchmarkThousandIdleAgents(b *testing.B) {
	onFakeClock(b, func(w *world) {
		agents, _ := w.largeAccount(1000)
		w.limit()
		for _, p := range agents {
			time.AfterFunc(rand.N(time.Second), func() { p.Learn(w.Context(), w.leases, "kube-system") })
		}
		var calls [61]int
		complete := 0
		for minute := 1; minute <= 60; minute++ {
			time.Sleep(time.Minute)
			synctest.Wait()
			calls[minute] = len(w.cloud.Calls())
			if rec, _ := decode(w.data); !rec.Complete {
				complete = minute + 1
			}
		}
		busiest := 0
		for minute := range 56 {
			busiest = max(busiest, calls[minute+5]-calls[minute])
		}
		b.ReportMetric(100*float64(calls[60])/3600/accountLimit.PerSecond, "%-of-rate")
		b.ReportMetric(100*float64(busiest)/300/accountLimit.PerSecond, "%-in-busiest-5-min")
		b.ReportMetric(float64(complete), "min-to-full-record")
		b.ReportMetric(float64(w.requests["lease"]+w.requests["load"]+w.requests["store"]+w.requests["nodes"]+w.requests["bindings"])/1000/60, "kube-requests/agent/min")
		b.ReportMetric(float64(len(w.data))/1024, "record-KiB")
		w.cloud.ClearRecords()
		w.drain(agents[999])
		b.ReportMetric(float64(w.elbCalls()), "calls-in-a-drain")
	})
}
