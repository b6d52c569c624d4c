package conntrack

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"time"
)

// forgetAfter is how long the history of an entrance outlives its last watch.
const forgetAfter = 10 * time.Minute

// Reading is the result of one pass over the table.
type Reading struct {
	Took time.Duration
	// Total counts all entries, watched or not.
	Total int
	// Summaries has one element for each watch, in the same order.
	Summaries []Summary
	// SocketsErr says why the pods' own sockets cannot be read. The table alone was used then.
	SocketsErr error
}

// Meter follows flows and entrances from one reading to the next. It is for one goroutine.
type Meter struct {
	judge      judge
	matcher    matcher
	namespaces namespaces
	audits     map[netip.Addr]*audit
	// tallies has one for each watch, in their order, and then those of earlier watches.
	tallies []tally
	// filterFrom is the size of table from which the kernel is asked to filter.
	filterFrom uint32
	// matched counts the flows of the last reading's watches.
	matched uint32
}

// historyKey keeps apart the watches that name the same entrance in one call.
type historyKey struct {
	place
	protocol Protocol
	repeat   int32
}

// NewMeter returns a Meter for which a flow is idle once it has moved no payload for idleAfter.
func NewMeter(idleAfter time.Duration) *Meter {
	return &Meter{judge: newJudge(idleAfter), filterFrom: worthFiltering, namespaces: namespaces{dir: namespaceDir}}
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
	if err := m.prepare(ctx, watches); err != nil {
		return Reading{}, err
	}
	defer m.namespaces.release()
	m.beginAudits(ctx, watches)
	reading, err := m.readTable(ctx, watches)
	if err != nil {
		return Reading{}, err
	}
	m.finishAudits(ctx)
	for i := 0; i < len(watches) && len(m.audits) > 0; i++ {
		if a, s := m.audits[watches[i].Addr.Unmap()], &reading.Summaries[i]; a != nil && watches[i].Side == Back {
			s.Hidden, s.InUse, s.Ongoing = a.hidden, s.InUse+a.inUse, s.Ongoing+a.ongoing
		}
	}
	reading.SocketsErr = m.namespaces.denied
	return reading, nil
}

func (m *Meter) readTable(ctx context.Context, watches []Watch) (Reading, error) {
	if filters, size := filtersFor(watches), sysctl("count"); len(filters) > 0 && m.filteringPays(size) {
		reading, err := m.sumUp(watches, func(visit visitor) (int, error) { return int(size), scanFiltered(ctx, filters, visit) })
		if err == nil || ctx.Err() != nil {
			return reading, err
		}
		m.filterFrom = math.MaxUint32
	}
	return m.sumUp(watches, func(visit visitor) (int, error) { return scan(ctx, visit) })
}

// filteringPays is false where most flows would come through, as each filter is a walk of the whole table.
func (m *Meter) filteringPays(size uint32) bool { return size >= m.filterFrom && m.matched <= size/2 }

type visitor = func(f *Flow, now time.Time) error

func (m *Meter) sumUp(watches []Watch, scan func(visitor) (total int, err error)) (Reading, error) {
	at := time.Now()
	b := batch{judge: &m.judge, matcher: &m.matcher, tallies: m.talliesOfWatches(at), audits: m.audits}
	for i := range b.tallies {
		b.tallies[i].begin(&watches[i], at)
	}
	m.judge.reading++
	total, err := scan(b.visit)
	if err != nil {
		return Reading{}, err
	}
	b.count()

	m.judge.records.sweep(m.judge.reading)
	summaries := make([]Summary, len(watches))
	for i := range b.tallies {
		b.tallies[i].finish(&watches[i], &summaries[i], at)
	}
	m.matched = b.matched
	return Reading{Took: time.Since(at), Total: total, Summaries: summaries}, nil
}

// prepare is for one call, after which the namespaces must be released.
func (m *Meter) prepare(ctx context.Context, watches []Watch) error {
	own, err := OwnAddresses()
	if err != nil {
		return err
	}
	m.judge.timeouts, m.namespaces.own = readTimeouts(), own
	m.judge.serverOf = func(f *Flow) *serverSocket { return m.namespaces.serverOf(ctx, f) }
	return m.matcher.reset(watches, own)
}

// talliesOfWatches puts the tallies in the order of the matcher's watches, which seldom changes.
func (m *Meter) talliesOfWatches(now time.Time) []tally {
	n := len(m.matcher.watches)
	inOrder := len(m.tallies) >= n
	for i := 0; i < n && inOrder; i++ {
		inOrder = m.tallies[i].key == m.historyKey(i)
	}
	if !inOrder {
		m.reorderTallies()
	}
	unwatched := slices.DeleteFunc(m.tallies[n:], func(t tally) bool {
		return t.history.isEmpty() || now.UnixNano()-t.watched > int64(forgetAfter)
	})
	m.tallies = m.tallies[:n+len(unwatched)]
	return m.tallies[:n]
}

func (m *Meter) reorderTallies() {
	old := m.tallies
	left := make(map[historyKey]int, len(old))
	for i := range old {
		left[old[i].key] = i
	}
	m.tallies = make([]tally, len(m.matcher.watches))
	for i := range m.tallies {
		t := &m.tallies[i]
		t.key = m.historyKey(i)
		if was, found := left[t.key]; found {
			t.memory = old[was].memory
			delete(left, t.key)
		}
	}
	for _, was := range left {
		m.tallies = append(m.tallies, old[was])
	}
}

func (m *Meter) historyKey(i int) historyKey {
	links := m.matcher.links
	key := historyKey{place: links[i].place, protocol: links[i].protocol}
	for n := links[i].next; n != 0; n = links[n-1].next {
		if links[n-1].place == key.place && links[n-1].protocol == key.protocol {
			key.repeat++
		}
	}
	return key
}
