package drain

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const seedVariable = "NODEAGENT_SIMULATION_SEED"

// TestSimulation plays random triggers, crashes, errors and delays against the five promises.
// A seed fixes them all, but not the order of goroutines that wake at the same instant.
func TestSimulation(t *testing.T) {
	first, runs := uint64(0), uint64(10_000)
	if text := os.Getenv(seedVariable); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("%s must be a number: %v", seedVariable, err)
		}
		first, runs = seed, 1
	}
	outcomes := map[api.Outcome]int{}
	for seed := first; seed < first+runs; seed++ {
		synctest.Test(t, func(t *testing.T) {
			s := &simulation{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0))}
			defer func() {
				if t.Failed() {
					t.Logf("replay with %s=%d\n%s", seedVariable, seed, strings.Join(s.story, "\n"))
				}
			}()
			s.play()
			for _, result := range s.results {
				outcomes[result.Outcome]++
			}
		})
	}
	t.Log(outcomes)
	if runs > 1 && len(outcomes) < 5 {
		t.Error("the runs do not reach every outcome")
	}
}

type simulation struct {
	*rig
	random *rand.Rand
	story  []string
	// wanted is what the triggers see, and told is what an agent of this boot has heard from them.
	wanted map[trigger.Source]trigger.Notice
	told   map[trigger.Source]*hold
	down   bool
	// finished means that a forced drain has ended, and a forced notice has stood ever since.
	finished bool
	// overdueAt is when a notice last came with its deadline past.
	overdueAt time.Time
}

type hold struct {
	trigger.Notice
	// due is the deadline, with the timeout applied.
	due time.Time
	// reachable means that the running agent can release it, and missed that its drain ended before.
	reachable, missed, released bool
}

var (
	triggers = []trigger.Notice{shutdown, hook, cordon, {Source: trigger.Spot, Forced: true, Permanent: true}, {Source: trigger.Rebalance}}
	calls    = strings.Fields("cordon uncordon turn peers label deregister unlabel restore move volumes settle giveBack traffic close")
)

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *simulation) upTo(seconds int) time.Duration {
	return time.Duration(s.random.IntN(seconds*1000)) * time.Millisecond
}

func (s *simulation) say(format string, args ...any) {
	s.with(func() { s.story = append(s.story, time.Since(s.began).String()+": "+fmt.Sprintf(format, args...)) })
}

func (s *simulation) setUp() {
	s.wanted, s.told = map[trigger.Source]trigger.Notice{}, map[trigger.Source]*hold{}
	s.timeout, s.lag, s.moveTakes = time.Second+s.upTo(15), time.Second+s.upTo(5), s.upTo(4)
	s.alone, s.budgetBlocks, s.latePort = s.oneIn(10), s.oneIn(6), s.oneIn(4)
	s.direct = s.oneIn(2)
	if s.oneIn(4) {
		s.othersLeaveUntil = s.began.Add(s.upTo(20))
	}
	if s.oneIn(30) {
		s.exempt = "it is special"
	}
	s.say("timeout %s, lag %s, alone %t, blocked %t, late port %t", s.timeout, s.lag, s.alone, s.budgetBlocks, s.latePort)
	for range s.random.IntN(4) {
		kinds := []fault{{fails: true}, {delay: s.upTo(20)}, {ignoresCtx: s.upTo(20), fails: true}, {ignoresCtx: time.Millisecond}}
		call, f := calls[s.random.IntN(len(calls))], kinds[s.random.IntN(len(kinds))]
		f.from = s.began.Add(s.upTo(5))
		f.until = f.from.Add(s.upTo(30))
		s.faults[call] = f
		s.say("%s from %s to %s: delay %s, ignoresCtx %s, fails %t", call, f.from.Sub(s.began), f.until.Sub(s.began), f.delay, f.ignoresCtx, f.fails)
	}
	s.observer = s
	s.mayForce = func() (forced bool) { // promise 3
		s.with(func() { forced = s.anyForced() })
		return forced
	}
	s.start()
}

func (s *simulation) play() {
	s.setUp()
	for range 2 + s.random.IntN(8) {
		s.act()
		s.pass(s.upTo(6))
	}
	if s.down {
		s.restart()
	}
	s.pass(s.timeout)
	clear(s.wanted)
	s.tellAll()
	s.pass(3 * time.Minute)
	s.wantInService() // promise 4
}

func (s *simulation) act() {
	n := triggers[s.random.IntN(len(triggers))]
	switch choice := s.random.IntN(12); {
	case s.down && choice >= 6:
		s.restart()
	case choice == 11:
		s.say("reboot")
		s.crash()
		s.boot, s.finished = s.boot+"+", false
		clear(s.told)
		delete(s.wanted, trigger.Shutdown)
		s.restart()
	case choice >= 9:
		s.say("crash")
		s.crash()
		s.down = true
	case choice%2 == 0 && len(s.wanted) > 0:
		for _, wanted := s.wanted[n.Source]; !wanted; _, wanted = s.wanted[n.Source] {
			n = triggers[s.random.IntN(len(triggers))]
		}
		delete(s.wanted, n.Source)
		s.tell(n.Source)
	default:
		if s.oneIn(2) {
			n.Deadline = time.Now().Add(s.upTo(20) - time.Second)
		}
		s.wanted[n.Source] = n
		s.tell(n.Source)
	}
}

func (s *simulation) restart() {
	s.say("restart")
	s.down = false
	for _, h := range s.told {
		h.reachable = false
	}
	s.start()
	s.tellAll()
}

func (s *simulation) tellAll() {
	for _, n := range triggers {
		s.tell(n.Source)
	}
}

// tell reports a trigger's level to the agent, if one runs.
func (s *simulation) tell(source trigger.Source) {
	n, wanted := s.wanted[source]
	if s.down || !wanted && s.told[source] == nil {
		return
	}
	if !wanted {
		s.say("withdraw %s", source)
		s.withdraw(trigger.Notice{Source: source})
		s.with(func() {
			delete(s.told, source)
			s.finished = s.finished && s.anyForced()
		})
		return
	}
	h := s.told[source]
	s.with(func() {
		if h == nil {
			h = &hold{Notice: n, due: time.Now().Add(s.timeout)}
			s.told[source] = h
		}
		if !n.Deadline.IsZero() && n.Deadline.Before(h.due) {
			h.due = n.Deadline
		}
		if h.reachable = true; !h.released && step.Passed(h.due) {
			s.overdueAt = time.Now()
		}
	})
	s.say("notify %s, due at %s", source, h.due.Sub(s.began))
	n.Release = func() { s.with(func() { s.release(h) }) }
	s.drainer.Notify(n)
	synctest.Wait()
}

func (s *simulation) anyForced() bool {
	for _, h := range s.told {
		if h.Forced {
			return true
		}
	}
	return false
}

// pass lets time go by, and checks promise 1 at each deadline on the way: never longer.
func (s *simulation) pass(d time.Duration) {
	for end := time.Now().Add(d); ; synctest.Wait() {
		next := end
		for _, h := range s.told {
			if h.released || s.down {
				continue
			}
			if step.Passed(h.due) {
				s.t.Fatalf("%s is still held at %s", h.Source, time.Since(s.began))
			}
			if h.due.Before(next) {
				next = h.due
			}
		}
		if step.Passed(end) {
			return
		}
		s.sleepUntil(next)
	}
}

// release checks promise 1: the machine stays on until its traffic has left, or time is up.
// The fake pod checks promise 2 as it stops.
func (s *simulation) release(h *hold) {
	if s.told[h.Source] != h {
		s.t.Errorf("%s was released after its withdrawal", h.Source)
	}
	if h.released {
		return
	}
	h.released = true
	// A notice that comes after its deadline is answered even before the plan is published.
	outOfTime := s.overdueAt.Equal(time.Now())
	if !outOfTime {
		plan := s.plans[len(s.plans)-1]
		outOfTime = step.Passed(step.Deadlines{Start: plan.Started, Deadline: plan.Deadline}.CloseBy())
	}
	// A request holds no machine. One that is still queueing gives way to a forced notice.
	gaveWay := !h.Forced && s.anyForced() && !s.hasTurn
	if !s.trafficLeft() && !outOfTime && !gaveWay && !s.finished && !h.missed && !s.alone && s.exempt == "" {
		s.t.Errorf("%s was released early, at %s", h.Source, time.Since(s.began))
	}
}

// Planned checks that the deadline is one that a trigger gave.
func (s *simulation) Planned(d api.Drain) {
	s.rig.Planned(d)
	s.with(func() {
		if h := s.told[d.Trigger]; h == nil || !h.released && !d.Deadline.Equal(h.due) && !step.Passed(h.due) {
			s.t.Errorf("planned for %s at %s, which is not its deadline", d.Trigger, d.Deadline.Sub(s.began))
		}
	})
}

// Ended checks promise 5.
func (s *simulation) Ended(ctx context.Context, d api.Drain) {
	s.rig.Ended(ctx, d)
	s.say("%s", d.Summary())
	s.with(func() {
		s.finished = d.Outcome != api.Cancelled && s.anyForced() && s.calls["close"] > 0
		for _, h := range s.told {
			h.missed = h.missed || !h.reachable
		}
		if d.Outcome == api.Drained && (!s.trafficLeft() || !s.moved || s.marks != outOfService || (s.overridden || s.cutOff) && s.stoppedAt.After(d.Started)) {
			s.t.Errorf("reported as drained with marks %+v, traffic left %t, pods moved %t", s.marks, s.trafficLeft(), s.moved)
		}
	})
}

// Undone checks promise 4.
func (s *simulation) Undone() { s.with(func() { s.wantMarks(marks{}) }) }
