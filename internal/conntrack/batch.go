package conntrack

import (
	"net/netip"
	"time"
)

// lookAhead is how many flows are counted together.
const lookAhead = 64

// batch counts the flows of one reading, some at a time. The kernel's part of a reading empties
// the processor's cache, so most of the rest is waiting for memory. Loads that follow each other
// wait together, so each step first fetches what the whole batch needs. Without that, a full table
// with 10,000 entrances takes a fifth longer to read.
type batch struct {
	judge   *judge
	matcher *matcher
	tallies []tally
	audits  map[netip.Addr]*audit
	matched uint32

	flows   [lookAhead]Flow
	seenAt  [lookAhead]time.Time
	waiting int
	// found has the watches of all flows of the batch, and ends says where each flow's end.
	found []int32
	ends  [lookAhead]int
	// fetched only keeps the compiler from dropping the loads.
	fetched int64
}

func (b *batch) visit(f *Flow, now time.Time) error {
	b.flows[b.waiting], b.seenAt[b.waiting] = *f, now
	if b.waiting++; b.waiting == lookAhead {
		b.count()
	}
	return nil
}

func (b *batch) count() {
	flows := b.flows[:b.waiting]
	b.waiting, b.found = 0, b.found[:0]
	b.fetched += b.matcher.fetch(flows)
	for n := range flows {
		b.found = append(b.found, b.matcher.match(&flows[n])...)
		b.ends[n] = len(b.found)
	}
	b.judge.records.fetch(flows)
	b.fetchTallies()

	from := 0
	for n := range flows {
		b.add(&flows[n], b.found[from:b.ends[n]], b.seenAt[n])
		from = b.ends[n]
	}
}

func (b *batch) fetchTallies() {
	for _, i := range b.found {
		b.fetched += b.tallies[i].history.first + b.tallies[i].settledAt
	}
	for _, i := range b.found {
		if counts := b.tallies[i].history.counts; len(counts) > 0 {
			b.fetched += int64(counts[0].current + counts[len(counts)-1].current)
		}
	}
}

func (b *batch) add(f *Flow, watches []int32, now time.Time) {
	if len(watches) == 0 {
		b.judge.keep(f)
		return
	}
	b.matched++
	crossOff(b.audits, f, b.matcher.everOwn)
	v := b.judge.verdict(f, now, true)
	for _, i := range watches {
		r := client
		if b.tallies[i].hasRoles {
			w := &b.matcher.watches[i]
			r = b.matcher.roleOf(f, w)
			if len(w.Fronts) > 0 && v.payload && (r == client || r == sideline) && !b.matcher.cameBy(f, w.Fronts) {
				b.tallies[i].bypassed = true
			}
		}
		b.tallies[i].add(f, v, r, now)
		if onInUse := b.tallies[i].onInUse; onInUse != nil && v.activity > Idle && r != ignored && r != scraper {
			onInUse(f, now)
		}
	}
}
