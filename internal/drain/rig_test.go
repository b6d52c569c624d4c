package drain

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// rig runs agents, one after another, in a world. It is their Observer.
type rig struct {
	*world
	t            *testing.T
	began        time.Time
	timeout      time.Duration
	exempt, boot string
	journal      *journal.Journal
	// observer replaces the rig's own.
	observer                 Observer
	reportHangs, movesNoPods bool

	// lifted is what the next look at the Node's marks finds.
	lifted     string
	proxyTakes time.Duration

	drainer *Drainer
	// crash ends the agent, if one runs.
	crash func()

	plans, results []api.Drain
	released       map[trigger.Source]time.Duration
}

func newRig(t *testing.T) *rig {
	r := &rig{
		world: &world{
			faults: map[string]fault{}, calls: map[string]int{}, broke: t.Errorf, mayForce: func() bool { return true },
			lag: 10 * time.Second, moveTakes: 5 * time.Second,
		},
		t: t, began: time.Now(), timeout: time.Minute, boot: "first", journal: journal.InMemory(),
		released: map[trigger.Source]time.Duration{},
	}
	r.observer = r
	t.Cleanup(func() { r.crash() })
	return r
}

// scenario runs play on the fake clock, with an agent that has nothing to undo.
func scenario(t *testing.T, play func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.start()
		play(r)
	})
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	r.drainer = New(Options{
		NewParts: func(context.Context, *step.Notes, func()) Parts {
			p := &fakeParts{world: r.world, process: ctx}
			parts := Parts{Node: p, Turns: p, Balancers: p, Entrances: p, PodLedger: podLedger{p}, KubeletStopsPods: func() bool { return false }}
			if !r.movesNoPods {
				parts.Pods = p
			}
			return parts
		},
		Lifted: func(api.Drain) (why string) {
			r.with(func() { why, r.lifted = r.lifted, "" })
			return why
		},
		AfterReboot: func(ctx context.Context) {
			if r.proxyTakes > 0 {
				step.Pause(ctx, nil, r.proxyTakes)
			}
		},
		Timeout: func(trigger.Source) time.Duration { return r.timeout },
		Exempt:  func() string { return r.exempt },
		Uptime:  func() time.Duration { return time.Hour + time.Since(r.began) },
		Journal: r.journal, Boot: r.boot, Log: slog.New(slog.DiscardHandler),
	})
	drainer := r.drainer
	r.crash = func() {
		cancel()
		<-drainer.exited
		synctest.Wait()
	}
	go drainer.Run(ctx, r.observer)
	synctest.Wait()
}

func (r *rig) Planned(d api.Drain) { r.with(func() { r.plans = append(r.plans, d) }) }
func (r *rig) Undone()             { r.with(func() { r.calls["undone"]++ }) }
func (r *rig) Ended(ctx context.Context, d api.Drain) {
	r.with(func() { r.results = append(r.results, d) })
	if r.reportHangs {
		<-ctx.Done()
	}
}

// until lets the clock run to so many seconds after the start.
func (r *rig) until(seconds float64) {
	r.sleepUntil(r.at(seconds))
	synctest.Wait()
}

func (r *rig) at(seconds float64) time.Time {
	return r.began.Add(time.Duration(seconds * float64(time.Second)))
}

func (r *rig) fault(call string, f fault) { r.with(func() { r.faults[call] = f }) }

var (
	shutdown = trigger.Notice{Source: trigger.Shutdown, Forced: true}
	hook     = trigger.Notice{Source: trigger.LifecycleHook, Forced: true, Permanent: true, Replaced: true}
	cordon   = trigger.Notice{Source: trigger.Cordon}
)

func (r *rig) by(seconds float64, n trigger.Notice) trigger.Notice {
	n.Deadline = r.at(seconds)
	return n
}

func (r *rig) notify(n trigger.Notice) {
	r.with(func() { delete(r.released, n.Source) })
	n.Release = func() {
		r.with(func() {
			if _, again := r.released[n.Source]; !again {
				r.released[n.Source] = time.Since(r.began)
			}
		})
	}
	r.drainer.Notify(n)
	synctest.Wait()
}

func (r *rig) withdraw(n trigger.Notice) {
	r.drainer.Withdraw(n.Source)
	synctest.Wait()
}

func (r *rig) wantReleased(n trigger.Notice, from, to float64) {
	r.t.Helper()
	r.until(to)
	if at, ok := r.released[n.Source]; !ok || at.Seconds() < from {
		r.t.Errorf("%s: released %t at %s, want between %gs and %gs", n.Source, ok, at, from, to)
	}
}

func (r *rig) wantOutcomes(want ...api.Outcome) {
	r.t.Helper()
	var got []api.Outcome
	for _, result := range r.results {
		got = append(got, result.Outcome)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("outcomes %v, want %v; %+v", got, want, r.results)
	}
}

// wantSaid looks in the summary and the notes of the last result.
func (r *rig) wantSaid(text string) {
	r.t.Helper()
	last := r.results[len(r.results)-1]
	if said := last.Summary() + "\n" + strings.Join(last.Notes, "\n"); !strings.Contains(said, text) {
		r.t.Errorf("the result lacks %q:\n%s", text, said)
	}
}

var outOfService = marks{cordoned: true, labeled: true, removed: true}

func (r *rig) wantMarks(want marks) {
	r.t.Helper()
	if r.marks != want {
		r.t.Errorf("marks %+v, want %+v", r.marks, want)
	}
}

func (r *rig) wantInService() {
	r.t.Helper()
	r.wantMarks(marks{})
	if left := r.journal.Record().Drain; left != nil {
		r.t.Errorf("the journal still has %+v", left)
	}
}

// sleepUntil takes the lock first. The test reads the world without it while all else is blocked,
// and this tells the race detector that those reads came before whatever the clock now wakes.
func (r *rig) sleepUntil(moment time.Time) {
	r.with(func() {})
	time.Sleep(time.Until(moment))
}
