package metrics

import (
	"maps"
	"slices"
	"sync"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/telemetry/outcome"
)

// State is what one scrape shows.
type State struct {
	Node, Version string
	Protection    api.Protection
	// Drain is zero unless one is running.
	Drain api.Drain
	// OutOfService lasts from a drain's start until it has been undone.
	OutOfService bool
	// Drains counts by outcome, and Failures by signal.
	Drains, Failures map[string]int
	// Recent are the drains that this agent reports, of its own node and of others.
	Recent []outcome.Record
}

// The signals whose failures are counted.
const (
	SignalWebhook   = "webhook"
	SignalTerminals = "terminals"
	SignalOutcome   = "outcome"
)

// These label values have a series from the start, so that a query sees their first change.
var (
	signals  = []string{SignalWebhook, SignalTerminals, SignalOutcome}
	outcomes = []string{string(api.Drained), string(api.Incomplete), string(api.Failed), string(api.Cancelled), string(api.Skipped)}
	steps    = []string{"cordon", "turn", "check", "label", "deregister", "pods", "volumes", "traffic", "tidy", "close"}
	reasons  = []string{
		api.ReasonNoLock, api.ReasonCapTooLow, api.ReasonKubeletGracefulShutdown,
		api.ReasonTriggerOff, api.ReasonObserveOnly, api.ReasonControlPlane,
		api.ReasonBadSettings, api.ReasonRebootBypassesLock,
	}
)

// Page returns the answer to a scrape.
func (s State) Page() []byte {
	var p page
	p.Grow(6 << 10)
	node := label{"node", s.Node}
	each := func(name string, known []string, values map[string]int) {
		all := slices.AppendSeq(slices.Clone(known), maps.Keys(values))
		slices.Sort(all)
		for _, value := range slices.Compact(all) {
			p.sample(float64(values[value]), node, label{name, value})
		}
	}

	p.gauge("nodeagent_build_info", "Always 1.")
	p.sample(1, node, label{"version", s.Version})

	p.gauge("nodeagent_shutdown_protected", "1 while a power-off would be held and drained.")
	p.sample(oneIf(s.Protection.Protected), node)
	p.gauge("nodeagent_shutdown_unprotected", "1 for the reason why a power-off would not be held and drained.")
	each("reason", reasons, s.unprotected())

	p.gauge("nodeagent_out_of_service", "1 from a drain's start until it has been undone.")
	p.sample(oneIf(s.OutOfService), node)
	p.gauge("nodeagent_draining", "1 while a drain runs.")
	p.sample(oneIf(!s.Drain.Started.IsZero()), node)
	p.gauge("nodeagent_drain_start_timestamp_seconds", "When the running drain started, or 0.")
	p.sample(timestamp(s.Drain.Started), node)
	p.gauge("nodeagent_drain_deadline_timestamp_seconds", "When the running drain ends at the latest, or 0.")
	p.sample(timestamp(s.Drain.Deadline), node)
	p.gauge("nodeagent_drain_waiting", "1 for each step that the running drain waits for.")
	each("step", steps, s.waiting())

	p.counter("nodeagent_drains_total", "Drains that this process has ended. A node that goes off is not scraped again.")
	each("outcome", outcomes, s.Drains)
	p.counter("nodeagent_signal_failures_total", "Webhook messages, lines to terminals and outcomes that did not get out.")
	each("signal", signals, s.Failures)

	p.recent(outcome.Latest(s.Recent))
	p.process()
	return p.Bytes()
}

func (s State) unprotected() map[string]int {
	if s.Protection.Protected {
		return nil
	}
	return map[string]int{s.Protection.Reason: 1}
}

func (s State) waiting() map[string]int {
	waiting := map[string]int{}
	for _, each := range s.Drain.Steps {
		if each.State == step.StateWaiting {
			waiting[each.Name] = 1
		}
	}
	return waiting
}

// recent avoids the label node, which a scrape's configuration may set to the reporter's.
func (p *page) recent(records []outcome.Record) {
	labels := func(r outcome.Record) []label {
		return []label{{"drained_node", r.Node}, {"trigger", string(r.Trigger)}, {"outcome", string(r.Outcome)}}
	}
	p.gauge("nodeagent_recent_drain_end_timestamp_seconds", "When a drain of the last hour ended. Several agents report each.")
	for _, r := range records {
		p.sample(timestamp(r.Ended), labels(r)...)
	}
	p.gauge("nodeagent_recent_drain_duration_seconds", "How long that drain took.")
	for _, r := range records {
		p.sample(r.Seconds, labels(r)...)
	}
}

// Tally counts by a label's value. The zero value is ready, and safe for concurrent use.
type Tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// Add counts one.
func (t *Tally) Add(value string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[value]++
}

// Counts returns a copy.
func (t *Tally) Counts() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
