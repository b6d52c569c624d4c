package conntrack

import "time"

// With this many handshake-only flows in this time, there may never be a moment without a young one.
const (
	frequentChecks = 4
	checksWithin   = 10 * time.Second
)

// tally builds one watch's Summary during a reading.
type tally struct {
	*Summary
	history        *history // nil until there is traffic
	young, checks  int
	newestStranger int64
}

func (t *tally) add(f *flow, v verdict, w *Watch, probe bool, now time.Time) {
	// A picked-up flow is older than its entry, by an unknown time.
	hasStart := v.start != 0 && !f.pickedUp()
	if hasStart && !w.IgnoreAfter.IsZero() && v.start > w.IgnoreAfter.UnixNano() {
		if v.payload && !probe {
			t.Strangers++
			if v.start > t.newestStranger {
				t.newestStranger, t.Stranger = v.start, f.orig.src.Addr()
			}
		}
		return
	}
	switch v.activity {
	case busy, inLull:
		t.InUse++
	case idle:
		t.Idle++
	case young:
		t.young++
	case over, stalled:
		if !v.payload && hasStart && now.UnixNano()-v.start < int64(checksWithin) {
			t.checks++
		}
	}
	if !v.payload || probe || f.finished() && !hasStart {
		return
	}
	if t.history == nil {
		t.history = &history{watched: now}
	}
	t.history.lastPayload = max(t.history.lastPayload, v.lastPayload)
	if hasStart {
		t.history.add(v.start)
	}
}

func (t *tally) finish(now time.Time) {
	if t.history != nil {
		t.history.describe(t.Summary, now)
	}
	// Where only health checks arrive, a young flow is the next of them.
	if t.checks < frequentChecks || now.Sub(t.LastArrival) < youngFor {
		t.InUse += t.young
	}
}
