package conntrack

import (
	"context"
	"math"
	"net/netip"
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
	// tallies has one for each watch, and those of earlier watches.
	tallies map[historyKey]*tally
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
	tallies := m.talliesOfWatches(at)
	for i, t := range tallies {
		t.begin(&watches[i], at)
	}
	m.judge.reading++
	var matched uint32
	total, err := scan(func(f *Flow, now time.Time) error {
		if found := m.matcher.match(f); len(found) > 0 {
			matched++
			m.count(f, now, found, tallies)
		} else {
			m.judge.keep(f)
		}
		return nil
	})
	if err != nil {
		return Reading{}, err
	}
	m.judge.sweep()
	summaries := make([]Summary, len(watches))
	for i, t := range tallies {
		t.finish(&watches[i], &summaries[i], at)
	}
	m.matched = matched
	return Reading{Took: time.Since(at), Total: total, Summaries: summaries}, nil
}

// count adds a flow to the tallies of the watches that were found for it.
func (m *Meter) count(f *Flow, now time.Time, found []int32, tallies []*tally) {
	crossOff(m.audits, f, m.matcher.everOwn)
	v := m.judge.verdict(f, now, true)
	for _, i := range found {
		w := &m.matcher.watches[i]
		r := m.matcher.roleOf(f, w)
		tallies[i].add(f, v, r, now)
		if w.OnInUse != nil && v.activity > Idle && r != ignored && r != scraper {
			w.OnInUse(f, now)
		}
	}
}

// prepare is for one call, after which the namespaces must be released.
func (m *Meter) prepare(ctx context.Context, watches []Watch) error {
	own, err := OwnAddresses()
	if err != nil {
		return err
	}
	m.judge.timeouts, m.namespaces.own = readTimeouts(), own
	m.judge.serverOf = func(f *Flow) *serverSocket { return m.namespaces.serverOf(ctx, f) }
	m.matcher.reset(watches, own)
	return nil
}

// talliesOfWatches returns one for each of the matcher's watches, and drops the others that have nothing recent to tell.
func (m *Meter) talliesOfWatches(now time.Time) []*tally {
	old, tallies := m.tallies, make([]*tally, len(m.matcher.watches))
	m.tallies = make(map[historyKey]*tally, len(old))
	for i, w := range m.matcher.watches {
		key := historyKey{place: w.place(), protocol: w.Protocol}
		for m.tallies[key] != nil {
			key.repeat++
		}
		if tallies[i] = old[key]; tallies[i] == nil {
			tallies[i] = new(tally)
		}
		m.tallies[key] = tallies[i]
	}
	for key, t := range old {
		if !t.history.isEmpty() && now.UnixNano()-t.watched <= int64(forgetAfter) {
			m.tallies[key] = t
		}
	}
	return tallies
}
