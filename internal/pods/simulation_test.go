package pods

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// sender sends to the pod until some time after the pod has left its Service, and shows that in the table.
type sender struct {
	*stillMeter
	gap, lag time.Duration

	mu         sync.Mutex
	left, last time.Time
}

func (s *sender) follow(inService bool) (sending bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if inService {
		s.left = time.Now()
	}
	if sending = time.Since(s.left) <= s.lag; sending {
		s.last = time.Now().Truncate(s.gap)
	}
	return sending
}

func (s *sender) Read(_ context.Context, watches []conntrack.Watch) (conntrack.Reading, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return conntrack.Reading{Summaries: slices.Repeat([]conntrack.Summary{{Arrivals: 100, LastArrival: s.last, UsualGap: s.gap}}, len(watches))}, nil
}

// TestSimulatedTraffic plays lags, deadlines, restarts and lost replacements against promises 2 and 5.
func TestSimulatedTraffic(t *testing.T) {
	spared, cut := 0, 0
	for seed := range uint64(150) {
		inWorld(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			seconds := func(n int) time.Duration { return time.Duration(random.IntN(n*10)) * time.Second / 10 }
			s := &sender{stillMeter: w.meter, gap: 100*time.Millisecond + seconds(2), lag: seconds(40)}
			w.otherMeter, w.balancers.reach = s, lbderegister.Reach{Direct: true, Settle: time.Minute}
			w.deadlines.Forced, w.deadlines.Deadline = random.IntN(3) > 0, time.Now().Add(20*time.Second+seconds(200))
			w.deployWeb(1, "a")
			at := func(n int) time.Time { return time.Now().Add(seconds(n)) }
			readyAt, lostAt, restartAt := at(30), at(200), at(100)
			for sending := s.follow(true); !step.Passed(w.deadlines.CloseBy()); sending = s.follow(w.inService("a")) {
				switch replaced := step.Passed(readyAt) && !step.Passed(lostAt); {
				case replaced && w.get("new") == nil:
					w.add("new", there)
				case !replaced && w.get("new") != nil:
					w.remove("new")
				case step.Passed(restartAt):
					restartAt = w.deadlines.Deadline
					w.restart()
				}
				if w.move(0); w.get("a").DeletionTimestamp == nil {
					time.Sleep(250 * time.Millisecond)
					continue
				}
				outOfTime := w.deadlines.Forced && step.Passed(w.deadlines.StopBy(30*time.Second))
				if sending && !outOfTime {
					t.Errorf("seed %d: the pod was stopped while it was still sent to, with time to spare", seed)
				}
				if sending && ledger.Clean(w.mover.Ledger(w.deadlines)) {
					t.Errorf("seed %d: requests were lost, and the ledger is clean", seed)
				}
				if sending {
					cut++
				} else {
					spared++
				}
				return
			}
		})
	}
	if spared < 10 || cut < 10 {
		t.Errorf("%d pods were spared and %d cut off: the runs must show both", spared, cut)
	}
}
