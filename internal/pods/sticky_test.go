package pods

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// boundClient comes every ten minutes from start until it has stayed its time.
type boundClient struct {
	start time.Time
	stays time.Duration
}

func (c boundClient) lastSeen() time.Time {
	return c.start.Add(min(time.Since(c.start), c.stays).Truncate(10 * time.Minute))
}

type stickyBalancers struct {
	*podBalancers
	client boundClient
}

func (b stickyBalancers) Reach(lbderegister.Pod) lbderegister.Reach {
	reach := b.reach
	if reach.Direct {
		reach.LastUsed = b.client.lastSeen()
	}
	return reach
}

type stickyMeter struct {
	*stillMeter
	client boundClient
}

func (m stickyMeter) Read(_ context.Context, watches []conntrack.Watch) (conntrack.Reading, error) {
	return conntrack.Reading{Summaries: slices.Repeat([]conntrack.Summary{{LastPayload: m.client.lastSeen()}}, len(watches))}, nil
}

func TestStickyPodWaitsForItsClients(t *testing.T) {
	const hour, always = time.Hour, 100 * time.Hour
	direct := lbderegister.Reach{Direct: true}
	for name, c := range map[string]struct {
		idle, limit string
		reach       lbderegister.Reach
		// inBalancer and inTable are how long each of the two sees a client.
		inBalancer, inTable time.Duration
		timeout             time.Duration
		forced              bool

		// goes is zero for a pod that must outlast the drain.
		goes   time.Duration
		note   string
		loss   bool
		events []string
	}{
		"idle after 11 hours, though health checks go on": {
			idle: "30m", limit: "12h", reach: direct, inBalancer: 11 * hour, inTable: always, timeout: 13 * hour, goes: 11*hour + 30*time.Minute,
		},
		"at a limit of 12 hours": {
			idle: "30m", limit: "12h", reach: direct, inBalancer: always, timeout: 13 * hour, forced: true, goes: 12 * hour, note: "at its limit of 12h", loss: true,
		},
		"no client at all":      {idle: "15m", reach: direct, timeout: 2 * hour, goes: 15 * time.Minute},
		"by the table alone":    {idle: "15m", limit: "2h", inTable: hour, timeout: 3 * hour, goes: 75 * time.Minute},
		"a balancer was missed": {idle: "15m", limit: "2h", reach: lbderegister.Reach{Direct: true, Unsure: true}, inTable: hour, timeout: 3 * hour, goes: 75 * time.Minute},
		"a forced deadline comes first": {
			idle: "30m", limit: "12h", reach: direct, inBalancer: always, timeout: hour, forced: true, goes: 59 * time.Minute,
			note: "has only 59m10s for them: if they stay longer, they will lose their sessions", loss: true, events: []string{"StickyLimitTooLong"},
		},
		"a requested drain cuts no session": {
			idle: "30m", limit: "12h", reach: direct, inBalancer: always, timeout: hour, note: "the drain will fail", events: []string{"StickyLimitTooLong"},
		},
		"a bad idle time": {idle: "a while", reach: direct, timeout: 2 * hour, goes: 30 * time.Minute, events: []string{"BadAnnotation"}},
		"a bad limit":     {idle: "15m", limit: "49h", reach: direct, inBalancer: always, timeout: 2 * hour, goes: hour, loss: true, events: []string{"BadAnnotation"}},
		"a limit alone":   {limit: "10m", reach: direct, timeout: hour, goes: 10 * time.Minute},
		"turned off":      {idle: "0", limit: "12h", reach: direct, inBalancer: always, timeout: hour, goes: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				start := time.Now()
				w.deadlines = step.Deadlines{Start: start, Deadline: start.Add(c.timeout), Forced: c.forced}
				w.deployWeb(1)
				w.add("a", here, func(pod *corev1.Pod) {
					for key, value := range map[string]string{StickyIdleAnnotation: c.idle, StickyLimitAnnotation: c.limit} {
						if value != "" {
							pod.Annotations[key] = value
						}
					}
				})
				w.restart()
				var events []string
				w.balancers.reach = c.reach
				w.mover.Warn = func(_ *corev1.Pod, reason, _ string) { events = append(events, reason) }
				w.mover.Balancers = stickyBalancers{w.balancers, boundClient{start, c.inBalancer}}
				w.mover.Traffic = traffic.NewWatcher(w.t.Context(), traffic.Options{
					Pacer: conntrack.NewPacer(conntrack.ThreadTime),
					Meter: stickyMeter{w.meter, boundClient{start, c.inTable}}, Notes: w.mover.Notes, Changed: func() {},
					CheckDataPlane: func(context.Context) error { return nil },
				})
				w.move(time.Second)
				w.add("b", there)
				w.move(time.Second)
				w.want(w.mover.IsLeaving(kube.PodAddrs(w.get("a"))[0]), "no new clients from the start")
				w.want((len(w.balancers.removed) == 1) == c.reach.Direct, "the pod drained in the balancer that reaches it")
				w.want(slices.Equal(events, c.events), fmt.Sprintf("the Events %v at the start, got %v", c.events, events))

				for w.inService("a") && !step.Passed(w.deadlines.Deadline) {
					time.Sleep(10 * time.Second)
					w.move(0)
				}
				if took := time.Since(start); c.goes == 0 {
					w.want(w.inService("a"), "the pod kept")
				} else {
					w.want(!w.inService("a") && took >= c.goes && took < c.goes+30*time.Second, fmt.Sprintf("the wait to end after %s, got %s", c.goes, took))
					w.move(15 * time.Second)
					w.wantStopped("a")
				}
				w.want(w.noted(c.note) && !ledger.Clean(w.mover.Ledger(w.deadlines)) == c.loss, fmt.Sprintf("the note %q, and loss=%t", c.note, c.loss))
				w.want(len(events) == len(c.events), "each Event once")
			})
		})
	}
}

func TestStickyWaitIsSkippedWhereNoClientCanBeBound(t *testing.T) {
	sticky := annotated(StickyIdleAnnotation, "1m")
	inWorld(t, func(w *world) {
		w.add("unready", here, sticky, notReady, ownedBy("Job"))
		w.move(time.Second)
		w.wantStopped("unready")
	})
	inWorld(t, func(w *world) {
		w.deployWeb(1)
		w.add("waited", here, sticky)
		w.move(time.Second)
		w.add("b", there)
		w.move(63 * time.Second)
		w.want(!w.inService("waited"), "the wait over")
		w.restart()
		w.move(15 * time.Second)
		w.wantStopped("waited")
	})
}
