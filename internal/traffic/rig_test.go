package traffic

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	floor   = 5 * time.Second
	settle  = 120 * time.Second
	webPort = 30080
)

// rig is a Node, and the meter and balancers behind it. The node is removed at its start.
type rig struct {
	t     *testing.T
	node  *Node
	began time.Time

	mu sync.Mutex
	// table is the traffic of every watch.
	table                              func(conntrack.Watch) conntrack.Summary
	readErr, dataPlaneErr, servicesErr error
	closeErr                           error
	readTakes                          time.Duration
	services                           kubeproxy.Services
	pods                               []*corev1.Pod
	learned                            bool
	targeted, staying                  []uint16
	removedAt                          time.Time

	// scanCosts is the processor time of each Read and Close, and spent is their sum.
	scanCosts, spent time.Duration

	rechecked uint16
	reads     int
	watches   []conntrack.Watch
	closes    []disconnect.Selection
	gone      []netip.Addr
}

func newRig(ctx context.Context) *rig {
	r := &rig{began: time.Now(), removedAt: time.Now(), services: kubeproxy.Services{service("web", webPort)}}
	r.table = func(conntrack.Watch) conntrack.Summary { return conntrack.Summary{} }
	notes := &step.Notes{Log: slog.New(slog.DiscardHandler)}
	watcher := NewWatcher(ctx, Options{
		Meter: r, QuietFloor: floor, Notes: notes, Changed: func() {},
		Pacer:          conntrack.NewPacer(r.processorTime),
		CheckDataPlane: func(context.Context) error { return r.dataPlaneErr },
	})
	services := func() (kubeproxy.Services, error) { return r.services, r.servicesErr }
	r.node = &Node{Watcher: watcher, Services: services, Cluster: r, Notes: notes}
	r.node.Pods = func() ([]*corev1.Pod, error) { return r.pods, nil }
	return r
}

func scenario(t *testing.T, play func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t.Context())
		r.t = t
		play(r)
	})
}

func service(name string, port uint16) *kubeproxy.Service {
	entrance := kubeproxy.Entrance{Name: name, Port: port, Flows: []conntrack.Entrance{{Port: port}}}
	return &kubeproxy.Service{Name: name, Entrances: []kubeproxy.Entrance{entrance}}
}

func (r *rig) processorTime() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.spent
}

func (r *rig) Read(ctx context.Context, watches []conntrack.Watch) (conntrack.Reading, error) {
	if r.readTakes > 0 && !step.Pause(ctx, nil, r.readTakes) {
		return conntrack.Reading{}, ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reads, r.watches = r.reads+1, watches
	r.spent += r.scanCosts
	if r.readErr != nil {
		return conntrack.Reading{}, r.readErr
	}
	var reading conntrack.Reading
	for _, watch := range watches {
		reading.Summaries = append(reading.Summaries, r.table(watch))
	}
	return reading, nil
}

func (r *rig) Close(_ context.Context, watches []disconnect.Target, which disconnect.Selection) (disconnect.Closed, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spent += r.scanCosts
	r.closes = append(r.closes, which)
	closed := []disconnect.Closed{disconnect.IdleFlows: {Idle: 2}, disconnect.FlowsInLull: {Lull: 1}, disconnect.AllFlows: {Idle: 2, Busy: 3}}
	if own := watches[0].Closed; own != nil {
		*own = closed[which]
	}
	return closed[which], r.closeErr
}

func (r *rig) Learn() <-chan struct{} {
	r.learned = true
	return nil
}

func (r *rig) Networks() *conntrack.Networks { return nil }
func (r *rig) SetGone(addrs []netip.Addr)    { r.gone = addrs }

func (r *rig) removals() lbderegister.NodeRemovals {
	removals := lbderegister.NodeRemovals{Targeted: r.targeted, ByPort: map[uint16]lbderegister.Removal{}, Other: lbderegister.Removal{At: r.removedAt, Settle: settle}}
	for _, port := range r.staying {
		removals.ByPort[port] = lbderegister.Removal{At: r.removedAt, Settle: settle, Stays: true}
	}
	return removals
}

func (r *rig) at(seconds float64) time.Time {
	return r.began.Add(time.Duration(seconds * float64(time.Second)))
}

// arrivals is traffic at a steady rate that stops at last, with one connection in use until busyUntil.
func (r *rig) arrivals(gap, pause time.Duration, last, busyUntil float64) {
	r.table = func(w conntrack.Watch) conntrack.Summary {
		s := conntrack.Summary{UsualGap: gap, UsualPause: pause, LastArrival: r.at(min(last, time.Since(r.began).Seconds()))}
		if gap > 0 && gap < 8*time.Second && !w.SettledAt.IsZero() {
			s.LastSteady, s.SteadyFrom = s.LastArrival, netip.MustParseAddr("192.0.2.7")
			s.Late = int(max(s.LastArrival.Sub(w.SettledAt), 0) / gap)
		}
		if !step.Passed(r.at(busyUntil)) {
			s.InUse = 1
		}
		return s
	}
}

func (r *rig) deadlines(seconds float64, forced bool) step.Deadlines {
	return step.Deadlines{Start: r.began, Deadline: r.at(seconds), Forced: forced}
}

// drain runs the step until it is done or out of time, and returns each answer that had a new text.
func (r *rig) drain(deadlines step.Deadlines) (answers []step.Answer) {
	for {
		answer := r.node.Drain(r.t.Context(), deadlines, r.removals())
		for _, port := range r.node.PortsStillUsed() {
			r.rechecked = port
		}
		if strings.HasSuffix(answer.Detail, ": ") {
			r.t.Errorf("the detail %q says nothing", answer.Detail)
		}
		if len(answers) == 0 || answers[len(answers)-1].Text != answer.Text {
			answers = append(answers, answer)
		}
		synctest.Wait()
		if !answer.IsWaiting() || step.Passed(deadlines.CloseBy()) {
			return answers
		}
		time.Sleep(50 * time.Millisecond)
		synctest.Wait()
	}
}

// wantDrainedAt allows for the one reading that confirms.
func (r *rig) wantDrainedAt(seconds float64) []step.Answer {
	r.t.Helper()
	answers := r.drain(r.deadlines(600, false))
	if took := time.Since(r.began).Seconds(); took < seconds+0.25 || took > seconds+0.5 {
		r.t.Errorf("drained after %gs, want %gs and one more reading: %+v", took, seconds, answers)
	}
	return answers
}

func (r *rig) wantNote(text string) {
	r.t.Helper()
	if lines := r.node.Notes.Lines(); len(lines) != 1 || !strings.Contains(lines[0], text) {
		r.t.Errorf("notes %q, want one with %q", lines, text)
	}
}

// wantLedger wants one entry with these problems, and returns their text.
func (r *rig) wantLedger(want ...ledger.Reason) string {
	r.t.Helper()
	entries := r.node.Ledger(r.removals())
	if len(entries) != 1 {
		r.t.Fatalf("the ledger is %+v, want one entry", entries)
	}
	var got []ledger.Reason
	for _, problem := range entries[0].Problems {
		got = append(got, problem.Reason)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the ledger has %+v, want %v", entries[0], want)
	}
	return strings.Join(entries[0].Lines(), "\n")
}
