package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// shortestInterval separates readings of a small table. The Pacer separates those of a large one.
	shortestInterval = 250 * time.Millisecond
	// forgetAfter drops an entrance that nobody asks about any more.
	forgetAfter = 30 * time.Second
	readTimeout = 20 * time.Second
	// firstReading is what an entrance waits for until a reading has included it.
	firstReading = "a first reading"
)

// Meter reads the connection table. disconnect.Closer is the real one.
type Meter interface {
	Read(ctx context.Context, watches []conntrack.Watch) (conntrack.Reading, error)
	Close(ctx context.Context, targets []disconnect.Target, which disconnect.Selection) (disconnect.Closed, error)
	SetGone(addrs []netip.Addr)
}

// Options are what a Watcher works with.
type Options struct {
	Meter Meter
	// Pacer is shared with other Watchers.
	Pacer      *conntrack.Pacer
	QuietFloor time.Duration
	// Asker is nil if no client is to be asked to leave.
	Asker Asker
	// CheckDataPlane says why the table may not show Service traffic, or returns nil.
	CheckDataPlane func(context.Context) error
	Notes          *step.Notes
	// Changed is called after each reading.
	Changed func()
}

// Watcher reads the table for as long as anybody asks about an entrance, once for all of them.
type Watcher struct {
	options Options
	ctx     context.Context
	asked   step.Signal
	// readings counts those that have ended.
	readings   atomic.Int64
	poolCloser *disconnect.PoolCloser

	// meterTurn gives the meter to one goroutine at a time.
	meterTurn    *semaphore.Weighted
	dataPlaneErr error
	dataPlaneDue step.Pace
	clock        clockWatch

	mu        sync.Mutex
	entrances map[string]*watched
	gone      []netip.Addr
}

type watched struct {
	entrance Entrance
	verdict  Verdict
	judgedAt time.Time
	asking   asking
	trial    trial
	hasLate  bool
}

// NewWatcher starts a Watcher that runs until ctx ends.
func NewWatcher(ctx context.Context, options Options) *Watcher {
	w := &Watcher{options: options, ctx: ctx, meterTurn: semaphore.NewWeighted(1), entrances: map[string]*watched{}, dataPlaneErr: errNotChecked}
	w.poolCloser, w.clock.setBy = disconnect.NewPoolCloser(options.Pacer), wallGain
	go w.run(ctx)
	return w
}

var errNotChecked = errors.New("the data plane was not checked")

// Judge returns the verdict of the latest reading, and has the entrance included in the next ones.
func (w *Watcher) Judge(entrance Entrance) Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	entry := w.entrances[entrance.Name]
	if entry == nil {
		entry = &watched{verdict: Verdict{Waiting: firstReading}}
		w.entrances[entrance.Name] = entry
		w.asked.Wake()
	} else if !sameRemoval(entry.entrance, entrance) {
		entry.verdict = entry.verdict.reopened()
		entry.stopAsking()
		entry.trial = trial{}
	}
	entrance.keepUntil, entrance.pool = later(entrance.keepUntil, entry.entrance.keepUntil), entry.entrance.pool
	entry.entrance, entry.judgedAt = entrance, time.Now()
	return entry.verdict
}

// latest is Judge without asking for more readings.
func (w *Watcher) latest(entrance Entrance) Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch entry := w.entrances[entrance.Name]; {
	case entry == nil:
		return Verdict{}
	case !sameRemoval(entry.entrance, entrance):
		return entry.verdict.reopened()
	default:
		return entry.verdict
	}
}

// release lets the entrances be forgotten once nobody asks about them.
func (w *Watcher) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, entry := range w.entrances {
		entry.entrance.keepUntil = time.Time{}
	}
}

func sameRemoval(a, b Entrance) bool { return a.RemovedAt.Equal(b.RemovedAt) && a.Settle == b.Settle }

// MarkGone says that the pod with these addresses has ended, so its flows carry nothing any more.
func (w *Watcher) MarkGone(addrs []netip.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gone = append(w.gone, addrs...)
}

func (w *Watcher) run(ctx context.Context) {
	for {
		asked := w.asked.Next()
		if !w.hasEntrances() {
			if !step.Pause(ctx, asked, time.Hour) {
				return
			}
			continue
		}
		// The entrances are taken after the Pacer's pause, in which they may have changed.
		if w.options.Pacer.InTurn(ctx, func() { w.read(ctx, w.wanted()) }) != nil {
			return
		}
		w.readings.Add(1)
		w.options.Changed()
		if !step.Pause(ctx, nil, shortestInterval) {
			return
		}
	}
}

func (w *Watcher) hasEntrances() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.entrances, func(_ string, entry *watched) bool {
		forget := time.Since(later(entry.judgedAt, entry.entrance.keepUntil)) > forgetAfter
		if forget {
			entry.stopAsking()
		}
		return forget
	})
	return len(w.entrances) > 0
}

func (w *Watcher) wanted() []Entrance {
	w.mu.Lock()
	defer w.mu.Unlock()
	entrances := make([]Entrance, 0, len(w.entrances))
	for _, entry := range w.entrances {
		entrance := entry.entrance
		entrance.request = entry.asking.request()
		entrances = append(entrances, entrance)
	}
	// The meter tells two watches of the same entrance apart by their order.
	slices.SortFunc(entrances, func(a, b Entrance) int { return cmp.Compare(a.Name, b.Name) })
	return entrances
}

func watchesOf(entrances []Entrance) []conntrack.Watch {
	var watches []conntrack.Watch
	now := time.Now()
	for _, entrance := range entrances {
		for _, watch := range entrance.Flows {
			if !entrance.RemovedAt.IsZero() {
				// Counting from now gives the moment as the kernel will stamp it, even if the time has been set.
				watch.SettledAt = now.Add(entrance.settledAt().Sub(now))
			}
			watch.IgnoreFrom, watch.Checkers = entrance.IgnoreFrom, entrance.Checkers
			if entrance.pool != nil || entrance.request != nil {
				watch.OnInUse = entrance.offer
			}
			watches = append(watches, watch)
		}
	}
	return watches
}

func (e Entrance) offer(f *conntrack.Flow, now time.Time) {
	if e.request != nil {
		e.request.Offer(f)
	}
	if e.pool != nil {
		e.pool.Offer(f, now)
	}
}

func (w *Watcher) read(ctx context.Context, entrances []Entrance) {
	if w.meterTurn.Acquire(ctx, 1) != nil {
		return
	}
	defer w.meterTurn.Release(1)
	readCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if w.dataPlaneErr != nil && w.dataPlaneDue.Due(5*time.Second) {
		w.dataPlaneErr = w.options.CheckDataPlane(readCtx)
	}
	w.mu.Lock()
	w.options.Meter.SetGone(slices.Clone(w.gone))
	w.mu.Unlock()

	began, watches := time.Now(), watchesOf(entrances)
	reading, err := w.options.Meter.Read(readCtx, watches)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		reading.Summaries = make([]conntrack.Summary, len(watches))
	}
	if reading.SocketsErr != nil {
		w.options.Notes.Add(fmt.Sprintf("going by the connection table alone, as the pods' sockets cannot be read: %v", reading.SocketsErr))
	}
	clockSet := w.clock.misleads()
	all, noted := w.blindness(err, clockSet), false
	for _, entrance := range entrances {
		own := reading.Summaries[:len(entrance.Flows)]
		reading.Summaries = reading.Summaries[len(entrance.Flows):]
		seen := evidence{Summary: merge(own), at: began, blindness: all}
		if clockSet {
			seen.LastSteady = time.Time{}
		}
		if seen.blind() && !noted && !seen.isUnused(entrance) {
			noted = true
			w.options.Notes.Add(all.note())
		} else if seen.Hidden && !seen.blind() {
			seen.blindness = hidden
			w.options.Notes.Add("waiting by the clock for " + entrance.Name + ", as " + hidden.why)
		}
		w.record(entrance, seen)
	}
}

var hidden = blindness{
	why: "its own sockets show connections that the connection table does not, as with an eBPF data plane",
	fix: "have the data plane pass the pods' traffic through netfilter, with no NOTRACK rule (Cilium: bpf.hostLegacyRouting)",
}

// blindness says what keeps a reading from proving anything of any entrance.
func (w *Watcher) blindness(readErr error, clockSet bool) (b blindness) {
	switch {
	case readErr != nil:
		b = blindness{unread: true, why: fmt.Sprintf("the connection table cannot be read: %v", readErr), fix: "run `nodeagent doctor`, which says what the agent lacks"}
	case w.dataPlaneErr != nil:
		b = blindness{
			bypassed: true,
			why:      "kube-proxy does not answer and an eBPF data plane keeps its connections out of the table",
			fix:      "if kube-proxy does run, set traffic.kubeProxy to its metrics address",
		}
	case clockSet:
		b = blindness{why: "the system's time was set and the connections' ages cannot be trusted", fix: "have the time service slew the clock, not step it"}
	}
	return b
}

func (b blindness) note() string {
	if b.bypassed {
		return "waiting by the clock, as " + b.why + "; " + b.fix
	}
	return "waiting by the clock, as " + b.why
}

func (w *Watcher) record(entrance Entrance, seen evidence) {
	w.mu.Lock()
	defer w.mu.Unlock()
	entry := w.entrances[entrance.Name]
	if entry == nil || !sameRemoval(entry.entrance, entrance) {
		return
	}
	entry.trial.weigh(&seen, entry.verdict.Asked, w.options.QuietFloor)
	entry.verdict = judge(entrance, seen, w.options.QuietFloor, entry.verdict)
	w.addAsked(entry)
	if entry.verdict.Late > 0 && !entry.hasLate {
		entry.hasLate = true
		w.options.Notes.Add(fmt.Sprintf("%s still gets connections from %s, %s after its removal: waiting for them to stop",
			entrance.Name, entry.verdict.LateFrom, entrance.Settle))
	}
}

// Verdicts returns the latest for each entrance that is being watched, by name. It asks for no reading.
func (w *Watcher) Verdicts() map[string]Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	verdicts := make(map[string]Verdict, len(w.entrances))
	for name, entry := range w.entrances {
		// Nobody waits for an entrance that is no longer asked about, such as that of a pod that has gone.
		if entry.verdict.Drained || time.Since(entry.judgedAt) < 2*time.Second {
			verdicts[name] = entry.verdict
		}
	}
	return verdicts
}
