package plan

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// watched is an inbox whose plans each take a second.
type watched struct {
	trigger.Inbox
	t       *testing.T
	mu      sync.Mutex
	planErr error
	events  []string
}

func observeCluster(t *testing.T, nodes int, planErr error) *watched {
	w := &watched{t: t, planErr: planErr}
	w.Inbox = (&ObserveOnlyInbox{
		Log:        slog.New(slog.DiscardHandler),
		CountNodes: func(context.Context) (int, error) { return nodes, nil },
		Plan: func(ctx context.Context, n trigger.Notice) (api.Plan, error) {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
			plan := api.Plan{Made: time.Now(), Cordon: true, ExpectedSeconds: 7, TimeoutSeconds: 300}
			if n.Permanent {
				plan.Risks = []string{"a bare pod is lost"}
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			return plan, w.planErr
		},
		Event: func(kind, reason, message string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, kind+" "+reason+" "+message)
		},
	}).Start(t.Context())
	return w
}

func (w *watched) eventsAfter(d time.Duration) (events []string) {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	events, w.events = w.events, nil
	return events
}

// expect wants one Event with all of the texts, or none if there are none.
func (w *watched) expect(after time.Duration, texts ...string) {
	w.t.Helper()
	events := w.eventsAfter(after)
	if len(events) != min(len(texts), 1) {
		w.t.Fatalf("got the Events %q, want %q", events, texts)
	}
	for _, text := range texts {
		if !strings.Contains(events[0], text) {
			w.t.Errorf("the Event %q lacks %q", events[0], text)
		}
	}
}

func TestEachNoticeIsReportedOnceAndNothingIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := observeCluster(t, 2, nil)
		w.expect(time.Second, "Normal Observing On a power-off, the agent would cordon the node", "about 7s")

		released := 0
		spot := trigger.Notice{Source: trigger.Spot, Reason: "the spot ends", Permanent: true, Release: func() { released++ }}
		w.Notify(spot)
		w.Notify(spot)
		if released != 2 {
			t.Errorf("released %d times of 2", released)
		}
		w.expect(time.Second, "Warning WouldDrain As the spot ends", "a bare pod is lost")
		w.Withdraw(trigger.Spot)
		w.expect(time.Second)
		w.Notify(spot)
		w.expect(time.Second, "WouldDrain")

		w.Notify(trigger.Notice{Source: trigger.Shutdown, Reason: "the system is powering off"})
		w.expect(0, "WouldDrain As the system is powering off, and by a plan from 3s ago")
	})
}

func TestAPlanThatFailsIsSaidSoAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := observeCluster(t, 2, errors.New("no answer"))
		w.Notify(trigger.Notice{Source: trigger.Cordon, Reason: "the node was cordoned"})
		w.expect(2*time.Second, "Warning WouldDrain", "cannot say how: no answer")
		w.mu.Lock()
		w.planErr = nil
		w.mu.Unlock()
		w.expect(retryAfter, "Observing")
	})
}

func TestALargeClusterSpreadsItsFirstPlans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = 200
		var all []*watched
		for range nodes {
			all = append(all, observeCluster(t, nodes, nil))
		}
		count := func(after time.Duration) (plans int) {
			time.Sleep(after)
			for _, w := range all {
				plans += len(w.eventsAfter(0))
			}
			return plans
		}
		if soon, later := count(time.Minute), count(nodes*startSpacing); soon > nodes/5 || soon+later != nodes {
			t.Errorf("%d plans in the first minute and %d later, of %d", soon, later, nodes)
		}
	})
}

func TestATriggerThatFlapsCostsFewPlans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := observeCluster(t, 2, nil)
		w.expect(time.Second, "Observing")
		for range 1000 {
			w.Notify(trigger.Notice{Source: trigger.Cordon})
			w.Withdraw(trigger.Cordon)
		}
		if events := w.eventsAfter(planSpacing); len(events) != planBurst {
			t.Errorf("got %d Events", len(events))
		}
		w.Notify(trigger.Notice{Source: trigger.Spot})
		w.expect(time.Second, "WouldDrain")
	})
}
