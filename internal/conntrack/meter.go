package conntrack

import (
	"context"
	"maps"
	"math"
	"net/netip"
	"time"
)

// forgetAfter is how long the history of an entrance outlives its last watch.
const forgetAfter = 10 * time.Minute

// Reading is the result of one pass over the table.
type Reading struct {
	// At is when the pass began.
	At   time.Time
	Took time.Duration
	// Total counts all entries, watched or not.
	Total int
	// Summaries has one element for each watch, in the same order.
	Summaries []Summary
}

// Meter follows flows and entrances from one reading to the next. It is for one goroutine.
type Meter struct {
	judge     judge
	matcher   matcher
	histories map[historyKey]*history
	// filterFrom is the size of table from which the kernel is asked to filter.
	filterFrom uint32
}

// historyKey keeps apart the watches that name the same entrance in one call.
type historyKey struct {
	Entrance
	repeat int
}

// NewMeter returns a Meter for which a flow is idle once it has moved no payload for idleAfter.
func NewMeter(idleAfter time.Duration) *Meter {
	return &Meter{judge: newJudge(idleAfter), histories: map[historyKey]*history{}, filterFrom: worthFiltering}
}

// SetGone replaces the list of servers that no longer exist. Open flows to them are idle.
func (m *Meter) SetGone(addrs []netip.Addr) {
	m.judge.gone = make(map[netip.Addr]bool, len(addrs))
	for _, addr := range addrs {
		m.judge.gone[addr.Unmap()] = true
	}
}

// Read sums up the table for each watch. After an error there is no reading.
func (m *Meter) Read(ctx context.Context, watches []Watch) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := m.prepare(watches); err != nil {
		return Reading{}, err
	}
	if filters, size := filtersFor(watches), sysctl("count"); len(filters) > 0 && size >= m.filterFrom {
		reading, err := m.sumUp(watches, func(visit visitor) (int, error) { return int(size), scanFiltered(ctx, filters, visit) })
		if err == nil || ctx.Err() != nil {
			return reading, err
		}
		m.filterFrom = math.MaxUint32
	}
	return m.sumUp(watches, func(visit visitor) (int, error) { return scan(ctx, visit) })
}

type visitor = func(f *flow, now time.Time) error

// lookAhead is how many flows have their records fetched from memory together.
const lookAhead = 32

func (m *Meter) sumUp(watches []Watch, scan func(visitor) (total int, err error)) (Reading, error) {
	at := time.Now()
	summaries := make([]Summary, len(watches))
	tallies := make([]tally, len(watches))
	for i := range watches {
		tallies[i].Summary = &summaries[i]
		if h := m.histories[m.historyKey(i)]; h != nil {
			h.beginReading(at)
			tallies[i].history = h
		}
	}

	m.judge.reading++
	flows, seenAt := make([]flow, 0, lookAhead), new([lookAhead]time.Time)
	count := func() {
		m.judge.records.fetch(flows)
		for n := range flows {
			f, now := &flows[n], seenAt[n]
			found := m.matcher.match(f)
			if len(found) == 0 {
				m.judge.keep(f)
				continue
			}
			v := m.judge.verdict(f, now, true)
			for _, i := range found {
				tallies[i].add(f, v, &watches[i], m.matcher.isProbe(f, &watches[i]), now)
			}
		}
		flows = flows[:0]
	}
	total, err := scan(func(f *flow, now time.Time) error {
		seenAt[len(flows)] = now
		if flows = append(flows, *f); len(flows) == lookAhead {
			count()
		}
		return nil
	})
	if err != nil {
		return Reading{}, err
	}
	count()

	m.judge.records.sweep(m.judge.reading)
	for i := range tallies {
		tallies[i].finish(at)
		if h := tallies[i].history; h != nil {
			m.histories[m.historyKey(i)] = h
		}
	}
	maps.DeleteFunc(m.histories, func(_ historyKey, h *history) bool { return at.Sub(h.watched) > forgetAfter })
	return Reading{At: at, Took: time.Since(at), Total: total, Summaries: summaries}, nil
}

func (m *Meter) prepare(watches []Watch) error {
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	m.judge.timeouts = readTimeouts()
	return m.matcher.reset(watches, own)
}

func (m *Meter) historyKey(i int) historyKey {
	key := historyKey{Entrance: m.matcher.watches[i].Entrance}
	for n := m.matcher.next[i]; n != 0; n = m.matcher.next[n-1] {
		if m.matcher.watches[n-1].Entrance == key.Entrance {
			key.repeat++
		}
	}
	return key
}
