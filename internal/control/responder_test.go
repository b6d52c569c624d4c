package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func planAfter(delay time.Duration, risks ...string) Handler {
	return func(ctx context.Context, question Question) Answer {
		if question.Kind == AskRelease {
			return Answer{Released: true}
		}
		step.Pause(ctx, nil, delay)
		return Answer{Plan: &api.Plan{Node: "n1", Risks: risks}}
	}
}

func (a *fakeAPI) wantBare(t *testing.T) {
	t.Helper()
	for key := range a.annotations() {
		t.Errorf("%s is left on the Node", key)
	}
}

func (a *fakeAPI) wantIdle(t *testing.T) {
	t.Helper()
	time.Sleep(2 * time.Second)
	a.wantBare(t)
	before := a.writes()
	if time.Sleep(3 * time.Hour); a.writes() != before {
		t.Errorf("%d writes while nobody asked", a.writes()-before)
	}
}

func TestAQuestionIsAnsweredAndLeavesNothing(t *testing.T) {
	for delay, writes := range map[time.Duration]int{0: 1, 40 * time.Second: 2} {
		synctest.Test(t, func(t *testing.T) {
			a := newAPI()
			a.startResponder(t, planAfter(delay))
			if answer, err := a.remote(t).Ask(t.Context(), Question{Kind: AskPlan}); err != nil || answer.Plan.Node != "n1" {
				t.Errorf("after %s: %+v, %v", delay, answer, err)
			}
			if a.wantIdle(t); a.writes() != writes {
				t.Errorf("after %s: %d writes, want %d", delay, a.writes(), writes)
			}
		})
	}
}

func TestWithNoAgentNothingIsLeftOrBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		a.patch(annotations{statusAnnotation: new(pack(Answer{Status: new(a.status())}, maxPacked))})
		_, askErr := a.remote(t).Ask(t.Context(), Question{Kind: AskRelease})
		watchErr := a.remote(t).Watch(t.Context(), func(api.Status) bool { return false })
		if !errors.Is(askErr, ErrNoAgent) || !errors.Is(watchErr, ErrNoAgent) {
			t.Errorf("got %v and %v, want both to say that no agent runs", askErr, watchErr)
		}
		a.wantBare(t)
	})
}

func TestTwoWatchersShareOneStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		a.startResponder(t, nil)
		var watchers sync.WaitGroup
		for _, until := range []api.State{api.Draining, api.Out} {
			watchers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				if err := a.remote(t).Watch(ctx, func(s api.Status) bool {
					if s.Stale != "" {
						t.Errorf("stale: %s", s.Stale)
					}
					return s.State != until
				}); err != nil {
					t.Errorf("never saw %s: %v", until, err)
				}
			})
		}
		for _, state := range []api.State{api.Draining, api.Out} {
			time.Sleep(time.Minute)
			a.locked(func() { a.state = state })
		}
		if watchers.Wait(); a.writes() > 25 {
			t.Errorf("%d writes in two minutes with two changes", a.writes())
		}
		a.wantIdle(t)
	})
}

func TestAWatcherOutlivesTheMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		a.state = api.Draining
		stop := a.startResponder(t, nil)
		time.AfterFunc(5*time.Second, func() {
			stop()
			a.patch(annotations{api.LastDrainAnnotation: new(api.LastDrainValue(api.Drain{Ended: time.Now(), Outcome: api.Drained}))})
		})
		var last api.Status
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := a.remote(t).Watch(ctx, func(s api.Status) bool { last = s; return s.Stale == "" })
		if err != nil || last.Outcome != api.Drained {
			t.Errorf("got %+v, %v; want a stale status of a drained node", last, err)
		}
	})
}

func TestWhatACommandAbandonsIsClearedAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		a.startResponder(t, planAfter(0))
		a.patch(annotations{
			watchPrefix + "a": new("1"), askPrefix + "b": new(`{"kind":"plan"}`), askPrefix + "c": new("not JSON"),
			askPrefix + "d": new(`{"kind":"request"}`), askPrefix + strings.Repeat("e", 59): new(`{"kind":"plan"}`),
		})
		time.Sleep(time.Second)
		for id, want := range map[string]string{"c": "cannot be read", "d": api.DrainAnnotation} {
			if answer, _ := unpack(a.annotations()[answerPrefix+id]); !strings.Contains(answer.Error, want) {
				t.Errorf("question %s got %+v, want a refusal with %q", id, answer, want)
			}
		}
		time.Sleep(lifetime)
		a.wantIdle(t)
	})
}

func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestManyLargeAnswersNeitherFillTheNodeNorBlockARelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		var handled atomic.Int32
		large := planAfter(5*time.Second, noise(30<<10))
		a.startResponder(t, func(ctx context.Context, q Question) Answer { handled.Add(1); return large(ctx, q) })
		many := annotations{}
		for i := range 200 {
			many[fmt.Sprint(askPrefix, i)] = new(`{"kind":"plan"}`)
		}
		a.patch(many)
		time.Sleep(time.Second)
		if answer, err := a.remote(t).Ask(t.Context(), Question{Kind: AskRelease}); !answer.Released {
			t.Errorf("release: %v", err)
		}
		time.Sleep(2 * lifetime)
		if a.wantIdle(t); a.largest > 80<<10 || handled.Load() > maxOpen+1 || a.writes() > 10 {
			t.Errorf("%d bytes of annotations, %d questions handled, %d writes", a.largest, handled.Load(), a.writes())
		}
	})
}

func TestAnAnswerThatIsTooLargeSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI()
		a.startResponder(t, planAfter(0, noise(100<<10)))
		if _, err := a.remote(t).Ask(t.Context(), Question{Kind: AskPlan}); err == nil || !strings.Contains(err.Error(), "does not fit") {
			t.Errorf("got %v", err)
		}
	})
}
