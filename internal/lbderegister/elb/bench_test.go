package elb

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/journal"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/notice/ec2"
	"github.com/nodeagent/nodeagent/internal/step"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

var accountLimit = awsfake.Throttle{Burst: 40, PerSecond: 10, Shared: true}

// largeAccount makes 1,000 untagged groups in one VPC. Every node is in the same 10.
func (w *world) largeAccount(nodes int) (agents []*Provider, instances []*awsfake.Instance) {
	var targets []awsfake.Target
	for i := range nodes {
		node := w.addNode(string(rune('a' + i%3)))
		agents, instances, targets = append(agents, w.agent(node)), append(instances, node), append(targets, node.Target(30080))
	}
	for range 10 {
		w.addStrangers(99)
		w.addGroup(groupOptions{}, targets...)
	}
	return agents, instances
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
		p.reload(w.Context())
		w.must(p.api.Authenticate(w.Context()))
	}
	w.limit()
}

func (w *world) limit() {
	w.latency = 50 * time.Millisecond
	w.cloud.SetThrottle(accountLimit)
	w.cloud.ClearRecords()
}

// drain runs the drain's own steps check and deregister over the provider.
func (w *world) drain(p *Provider) {
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	var wake step.Signal
	log := slog.New(slog.DiscardHandler)
	set := lbderegister.NewSet(ctx, lbderegister.Options{
		Providers: func(context.Context) ([]lbderegister.Provider, error) { return []lbderegister.Provider{p}, nil },
		Subject:   func(context.Context) (lbderegister.Subject, error) { return w.subject, nil },
		Journal:   journal.InMemory(), Notes: &step.Notes{Log: log}, Log: log, Changed: wake.Wake,
	})
	budget := step.Budget{Start: time.Now(), Deadline: time.Now().Add(5 * time.Minute)}
	outlook := lbderegister.Outlook{Hopeless: func(uint16) bool { return false }}
	for _, do := range []func(step.Budget, lbderegister.Outlook) step.Answer{set.Check, set.Deregister} {
		for woken := wake.Next(); ; woken = wake.Next() {
			answer := do(budget, outlook)
			if answer.State == step.StateFailed || step.Passed(budget.Deadline) {
				w.Errorf("%s: %s", answer.State, answer.Text)
				return
			}
			if !answer.IsWaiting() {
				break
			}
			step.Pause(ctx, woken, time.Second)
		}
	}
}

// removals returns when the first and the last were accepted.
func (w *world) removals(start time.Time, want int) (first, last time.Duration) {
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
		if w.removals(time.Now(), 10); w.elbCalls() > 40 {
			w.Errorf("%d calls", w.elbCalls())
		}
	})
}

func TestThrottlingIsOutlasted(t *testing.T) {
	scenario(t, func(w *world) {
		agents, _ := w.largeAccount(3)
		w.scanAtOnce(agents)
		w.cloud.SetThrottle(awsfake.Throttle{Burst: 1, PerSecond: 0.2, Shared: true})
		w.drain(agents[1])
		w.removals(time.Now(), 10)
	})
}

type firstNotice chan struct{}

func (c firstNotice) Notify(notice.Notice)   { c <- struct{}{} }
func (c firstNotice) Withdraw(notice.Source) { c <- struct{}{} }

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
		go ec2.Triggers(p.api.Client, config.AWS{Spot: true}, slog.New(slog.DiscardHandler))[0].Watch(ctx, told)
		<-told
		start := time.Now()
		node.Interrupt("terminate", time.Hour)
		<-told
		w.drain(p)
		cancel()
		first, _ := w.removals(start, 10)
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
		first, last := w.removals(start, 10)
		b.ReportMetric(first.Seconds(), "s-to-first")
		b.ReportMetric(last.Seconds(), "s-to-last")
		b.ReportMetric(float64(w.elbCalls()), "calls")
	})
}

func BenchmarkFiftyNodesAtOnce(b *testing.B) {
	onFakeClock(b, func(w *world) {
		agents, _ := w.largeAccount(50)
		w.scanAtOnce(agents)
		start := time.Now()
		var drains sync.WaitGroup
		for _, p := range agents {
			drains.Go(func() { w.drain(p) })
		}
		drains.Wait()
		_, last := w.removals(start, 500)
		b.ReportMetric(last.Seconds(), "s-to-last")
		b.ReportMetric(time.Since(start).Seconds(), "s-to-last-call")
		b.ReportMetric(float64(w.elbCalls())/time.Since(start).Seconds(), "attempts/s")
	})
}

// BenchmarkThousandIdleAgents starts them within one second, with no record, and runs for an hour.
func BenchmarkThousandIdleAgents(b *testing.B) {
	onFakeClock(b, func(w *world) {
		agents, _ := w.largeAccount(1000)
		w.limit()
		for _, p := range agents {
			time.AfterFunc(rand.N(time.Second), func() { p.Learn(w.Context()) })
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
		b.ReportMetric(float64(w.requests["load"]+w.requests["store"]+w.requests["nodes"]+w.requests["bindings"])/1000/60, "kube-requests/agent/min")
		b.ReportMetric(float64(len(w.data))/1024, "record-KiB")
		w.cloud.ClearRecords()
		w.drain(agents[999])
		b.ReportMetric(float64(w.elbCalls()), "calls-in-a-drain")
	})
}
