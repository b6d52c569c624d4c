package conntrack

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	windowSeconds = 120
	// enoughArrivals are needed before their own span says more than the whole window.
	enoughArrivals = 20
	second         = int64(time.Second)
	// firstCounts is room enough for an entrance with a connection every few seconds.
	firstCounts = 32
)

// history is an entrance's arrivals in the two minutes up to the last one. Times are Unix nanoseconds.
//
// Every reading counts the same flows again, less those that the table forgot. So each second
// keeps the highest count that any reading gave it.
type history struct {
	first, last int64
	lastPayload int64
	// Where entrances are many, most seconds have no arrival. So busy marks those that have, by
	// their place in the window, and only they have an element in counts, in the same order.
	busy   [2]uint64
	counts []secondCount
}

type secondCount struct{ highest, current uint16 }

// find returns where in counts a second is, or belongs.
func (h *history) find(at int64) (i int, found bool) {
	word, bit := markOf(at)
	if word == 1 {
		i = bits.OnesCount64(h.busy[0])
	}
	return i + bits.OnesCount64(h.busy[word]&(bit-1)), h.busy[word]&bit != 0
}

func markOf(at int64) (word, bit uint64) {
	place := uint64(at) % windowSeconds
	return place / 64, 1 << (place % 64)
}

func (h *history) countOf(at int64) *secondCount {
	i, found := h.find(at)
	if !found {
		if h.counts == nil {
			h.counts = make([]secondCount, 0, firstCounts)
		}
		word, bit := markOf(at)
		h.busy[word] |= bit
		h.counts = slices.Insert(h.counts, i, secondCount{})
	}
	return &h.counts[i]
}

func (h *history) forget(at int64) {
	if i, found := h.find(at); found {
		word, bit := markOf(at)
		h.busy[word] &^= bit
		h.counts = slices.Delete(h.counts, i, i+1)
	}
}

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
	for s := max(head, at-windowSeconds) + 1; s <= at && len(h.counts) > 0; s++ {
		h.forget(s) // what had its place two minutes ago
	}
	if h.first == 0 || start < h.first {
		h.first = start
	}
	h.last = max(h.last, start)
	if c := h.countOf(at); c.current < math.MaxUint16 {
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
		i, found := h.find(at)
		if !found {
			continue
		}
		n := h.counts[i].highest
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
