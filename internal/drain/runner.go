package drain

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// tick reruns a waiting step when nothing has woken it, for what depends on the time alone.
const tick = 500 * time.Millisecond

// entry is a step's place in a sequence.
type entry struct {
	name  string
	do    step.Func
	after []string
	// then takes the place of do, in a step that is still waiting, once the steps in thenAfter have ended.
	then      step.Func
	thenAfter []string
	// closing steps run until the deadline itself. The others stop in time to let them.
	closing bool
}

// runner runs one sequence. Each step has its own goroutine, so a slow call delays no other step.
type runner struct {
	session *session
	entries []entry
	log     *slog.Logger
	// endless means that the deadline stops nothing.
	endless        bool
	longestBackOff time.Duration
	// progressed, if set, gets a copy of the steps whenever one may have changed.
	progressed func([]api.Step)

	steps   []api.Step
	answers chan answered
	// current has the function that each step runs next.
	current []atomic.Pointer[step.Func]
}

type answered struct {
	index int
	step.Answer
}

// run returns when every step has ended, at the deadline, or when ctx ends. It waits for no step
// that is stuck. awaitSteps does.
func (r *runner) run(ctx context.Context) (steps []api.Step, awaitSteps func()) {
	r.answers, r.current = make(chan answered), make([]atomic.Pointer[step.Func], len(r.entries))
	for _, e := range r.entries {
		r.steps = append(r.steps, api.Step{Name: e.name, State: step.StatePending})
	}
	closingCtx, stopAll := context.WithCancel(ctx)
	waitingCtx, stopWaiting := context.WithCancel(closingCtx)
	var running sync.WaitGroup
	defer stopAll()
	defer stopWaiting()

	for slices.ContainsFunc(r.steps, isOpen) && ctx.Err() == nil {
		woken := r.session.wake.Next()
		deadlines, next := r.session.deadlines(), time.Hour
		switch {
		case r.endless:
		case step.Passed(deadlines.Deadline):
			r.timeOut(func(entry) bool { return true })
			continue
		case step.Passed(deadlines.CloseBy()):
			if waitingCtx.Err() == nil {
				stopWaiting()
				r.session.wake.Wake() // a closing step has too little time to sleep through a tick
			}
			r.timeOut(func(e entry) bool { return !e.closing })
			next = time.Until(deadlines.Deadline)
		default:
			next = time.Until(deadlines.CloseBy())
		}
		for i, e := range r.entries {
			if then := &r.entries[i].then; *then != nil && r.haveEnded(e.thenAfter) && r.current[i].Swap(then) != then {
				r.session.wake.Wake()
			}
			if r.steps[i].State == step.StatePending && r.haveEnded(e.after) {
				r.current[i].CompareAndSwap(nil, &r.entries[i].do)
				r.steps[i].State, r.steps[i].Started = step.StateWaiting, time.Now()
				stepCtx := waitingCtx
				if e.closing {
					stepCtx = closingCtx
				}
				running.Go(func() { r.repeat(stepCtx, i) })
			}
		}
		if r.progressed != nil {
			r.progressed(slices.Clone(r.steps))
		}
		timer := time.NewTimer(next)
		select {
		case a := <-r.answers:
			r.record(a)
		case <-woken:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
	return r.steps, running.Wait
}

func isOpen(s api.Step) bool { return s.State == step.StatePending || s.State == step.StateWaiting }

func (r *runner) haveEnded(names []string) bool {
	return !slices.ContainsFunc(r.steps, func(s api.Step) bool { return isOpen(s) && slices.Contains(names, s.Name) })
}

// repeat runs a step until it has nothing more to wait for.
func (r *runner) repeat(ctx context.Context, index int) {
	backOff := step.Backoff{First: tick, Longest: r.longestBackOff}
	for {
		woken := r.session.wake.Next()
		answer := (*r.current[index].Load())(ctx, r.session.deadlines())
		if ctx.Err() != nil {
			return
		}
		select {
		case r.answers <- answered{index, answer}:
		case <-ctx.Done():
			return
		}
		pause := tick
		if answer.BackOff {
			woken, pause = nil, backOff.Next()
		}
		if !answer.IsWaiting() || !step.Pause(ctx, woken, pause) {
			return
		}
	}
}

func (r *runner) record(a answered) {
	s := &r.steps[a.index]
	if !isOpen(*s) {
		return
	}
	changed := a.State != s.State || a.Text != s.Text
	s.State, s.Text, s.Detail = a.State, a.Text, a.Detail
	if !isOpen(*s) {
		s.Ended = time.Now()
	}
	if changed {
		r.logStep(*s)
	}
}

func (r *runner) timeOut(which func(entry) bool) {
	for i, e := range r.entries {
		if s := &r.steps[i]; which(e) && isOpen(*s) {
			s.State, s.Ended = step.StateTimedOut, time.Now()
			r.logStep(*s)
		}
	}
}

func (r *runner) logStep(s api.Step) {
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("step", s.Name)}
	if s.Detail != "" {
		attrs = append(attrs, slog.String("detail", s.Detail))
	}
	if s.State == step.StateFailed || s.State == step.StateTimedOut {
		level = slog.LevelWarn
	}
	r.log.LogAttrs(context.Background(), level, s.Sentence(), attrs...)
}
