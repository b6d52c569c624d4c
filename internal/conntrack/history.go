package conntrack

import (
	"math"
	"slices"
	"time"
)

const (
	windowSeconds = 120
	// enoughArrivals are needed before their own span says more than the whole window.
	enoughArrivals = 20
	second         = int64(time.Second)
)

// history is an entrance's arrivals in the two minutes up to the last one. Times are Unix nanoseconds.
//
// Every reading counts the same flows again, less those that the table forgot. So each second
// keeps the highest count that any reading gave it.
type history struct {
	first, last int64
	lastPayload int64
	// counts has each second at its place in the window. It is nil until the first arrival, as most entrances have none.
	counts []secondCount
}

type secondCount struct{ highest, current uint16 }

func (h *history) isEmpty() bool { return h.last == 0 && h.lastPayload == 0 }

func (h *history) beginReading() {
	for i := range h.counts {
		h.counts[i].current = 0
	}
}

func (h *history) add(start int64) {
	at, head := start/second, h.last/second
	if start <= 0 || at <= head-windowSeconds {
		return
	}
	if h.counts == nil {
		h.counts = make([]secondCount, windowSeconds)
	}
	for s := max(head, at-windowSeconds) + 1; s <= at; s++ {
		h.counts[s%windowSeconds] = secondCount{} // what had its place two minutes ago
	}
	if h.first == 0 || start < h.first {
		h.first = start
	}
	h.last = max(h.last, start)
	if c := &h.counts[at%windowSeconds]; c.current < math.MaxUint16 {
		c.current++
		c.highest = max(c.highest, c.current)
	}
}

func (h *history) describe(s *Summary, now time.Time) {
	if h.lastPayload != 0 {
		s.LastPayload = time.Unix(0, h.lastPayload)
	}
	if h.last == 0 {
		return
	}
	var arrivals, oldest, previous int64
	var longest [4]int64 // ascending; the first is scratch
	for at := max(h.last/second-windowSeconds+1, 1); at <= h.last/second; at++ {
		n := h.counts[at%windowSeconds].highest
		if n == 0 {
			continue
		}
		arrivals += int64(n)
		if at > now.Unix()-windowSeconds {
			s.Arrivals += int(n)
		}
		if previous == 0 {
			oldest = max(at*second, h.first)
		} else if at-previous > 1 { // neighbouring seconds show no silence
			longest[0] = at - previous
			slices.Sort(longest[:])
		}
		previous = at
	}
	span := windowSeconds * second
	if arrivals >= enoughArrivals {
		span = h.last - oldest
	}
	s.LastArrival = time.Unix(0, h.last)
	s.UsualGap = time.Duration(max(span/max(arrivals, 1), 1))
	s.UsualPause = time.Duration(longest[1] * second)
}
