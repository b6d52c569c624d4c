package conntrack

import (
	"math"
	"net/netip"
	"time"
)

// With this many handshake-only flows in this time, there may never be a moment without a young one.
const (
	frequentChecks = 4
	checksWithin   = 10 * time.Second
)

// tally follows one watch from reading to reading. It holds all that a usual flow needs: with
// thousands of watches, each other place to look is a wait for memory.
type tally struct {
	sums
	memory
	key historyKey
	// watched is the last reading that had this watch, in Unix nanoseconds.
	watched int64
}

// memory is the part of a tally that outlasts a reading. Times are Unix nanoseconds.
type memory struct {
	history history
	// callers and scrapers are nil until they are needed.
	callers, scrapers *callers
	steady            int64
	steadyFrom        netip.Addr
	// late counts the arrivals after lateSince, and up to counted.
	late               int
	lateSince, counted int64
	// These are set while there is more traffic than probes or scrapes would explain.
	tooManyProbes, tooManyScrapes bool
	bypassed                      bool
	insiders                      *Networks
}

// sums are the part of a tally that lasts for one reading.
type sums struct {
	inUse, ongoing, idle, young, checks int32
	// probes counts the recent ones. scrapes and polls count kept-alive connections that seem to be such.
	probes, scrapes, polls int32
	newlyLate              int32
	hasRoles               bool
	// settledAt and callersFrom are Unix nanoseconds.
	settledAt, callersFrom int64
	onInUse                func(*Flow, time.Time)
}

func (t *tally) begin(w *Watch, now time.Time) {
	// What was counted may have come from insiders. The table still has the rest.
	if w.Insiders != t.insiders {
		t.memory = memory{insiders: w.Insiders}
	}
	if t.steady > now.Add(time.Second).UnixNano() { // the time was set back
		t.callers, t.scrapers, t.steady = nil, nil, 0
	}
	t.history.beginReading()
	t.sums, t.watched = sums{settledAt: math.MaxInt64, callersFrom: math.MaxInt64, onInUse: w.OnInUse, hasRoles: w.hasRoles()}, now.UnixNano()
	if w.SettledAt.IsZero() {
		return
	}
	t.settledAt, t.callersFrom = w.SettledAt.UnixNano(), w.SettledAt.Add(-pollersWithin).UnixNano()
	if time.Duration(t.settledAt-t.lateSince).Abs() > time.Second {
		t.late, t.lateSince, t.counted = 0, t.settledAt, t.settledAt
	}
}

// add counts a flow.
func (t *tally) add(f *Flow, v verdict, r role, now time.Time) {
	hasStart := v.start != 0 && !f.olderThanEntry()
	age := time.Duration(now.UnixNano() - v.start)
	switch r {
	case ignored:
		return
	case probe:
		if v.payload && age < probesWithin {
			t.probes++
		}
		if !t.tooManyProbes {
			if v.activity > Young && age >= youngFor {
				t.countInUse(v)
			}
			return
		}
	case scraper:
		if v.payload && hasStart {
			note(&t.scrapers, f, v)
		}
		if !t.tooManyScrapes && v.isPoll(r, false) {
			if v.activity > Young {
				t.scrapes++
			}
			return
		}
	}
	switch v.activity {
	case Busy, InLull:
		if v.isPoll(r, now.UnixNano() > t.settledAt) {
			t.polls++
		} else {
			t.countInUse(v)
		}
	case Idle:
		t.idle++
	case Young:
		t.young++
	case over, stalled:
		if !v.payload && hasStart && age < checksWithin {
			t.checks++
		}
	}
	if !v.payload || f.finished() && !hasStart {
		return
	}
	t.history.lastPayload = max(t.history.lastPayload, v.lastPayload)
	if !hasStart {
		return
	}
	t.history.add(v.start)
	if v.start > t.callersFrom {
		note(&t.callers, f, v)
		if v.start > t.counted {
			t.newlyLate++
		}
	}
}

func note(c **callers, f *Flow, v verdict) {
	if *c == nil {
		*c = new(callers)
	}
	(*c).add(f.Orig.Src.Addr(), f.Reply.Src.Port(), v.start)
}

func (t *tally) countInUse(v verdict) {
	t.inUse++
	if v.ongoing {
		t.ongoing++
	}
}

// isPoll reports a kept-alive connection that only a sparse poll keeps from being idle.
func (v verdict) isPoll(r role, settled bool) bool {
	switch {
	case r == scraper:
		// A scrape over HTTP/2 often ends with the client's window update.
		return !v.incessant && (!v.ongoing || v.doubted)
	case v.frequent, v.ongoing, v.waits:
		return false
	}
	return v.periodic || r == sideline && settled
}

func (t *tally) finish(w *Watch, s *Summary, now time.Time) {
	s.InUse, s.Ongoing, s.Idle, s.Checks = int(t.inUse), int(t.ongoing), int(t.idle), int(t.checks)
	s.Bypassed = t.bypassed
	if t.polls+t.scrapes > fewPollers {
		s.InUse += int(t.polls + t.scrapes)
	} else {
		s.Idle += int(t.polls)
	}
	t.history.describe(s, now)
	// Where only health checks arrive, a young flow is the next of them.
	if t.checks < frequentChecks || now.Sub(s.LastArrival) < youngFor {
		s.InUse += int(t.young)
	}

	t.tooManyProbes = int(t.probes) > mostProbes*len(w.ProbePorts)
	if t.scrapers != nil {
		steady, _ := t.scrapers.steady(scrapeGap)
		t.tooManyScrapes = now.UnixNano()-steady < int64(pollersWithin)
	}
	if t.callers == nil || w.SettledAt.IsZero() {
		return
	}
	if steady, from := t.callers.steady(pollGap); steady > t.steady {
		t.steady, t.steadyFrom = steady, from
	}
	t.late, t.counted = t.late+int(t.newlyLate), max(t.counted, t.history.last)
	if s.Late = t.late; t.steady != 0 {
		s.LastSteady, s.SteadyFrom = time.Unix(0, t.steady), t.steadyFrom
	}
}
