package conntrack

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// fewPollers is how many sources can poll one entrance, such as two Prometheus servers and their like.
	fewPollers = 6
	// pollersWithin is the time in which sources count as polling together.
	pollersWithin = time.Minute
	// A probe comes at most once a second. Twice that in probesWithin is a client on the node.
	probesWithin, mostProbes = 10 * time.Second, 20
)

// callers tells steady arrivals from a sparse poll. Every reading shows it the same flows again,
// in any order, so it keeps only what does not depend on that: the newest starts of the newest callers.
type callers struct {
	newest [fewPollers + 1]caller
}

type caller struct {
	addr netip.Addr
	port uint16
	// starts are Unix nanoseconds, newest first. Three let a poll open two connections at a time.
	starts [3]int64
}

func (c *callers) add(addr netip.Addr, port uint16, start int64) {
	slot := &c.newest[0]
	for i := range c.newest {
		other := &c.newest[i]
		if other.addr == addr && other.port == port {
			other.add(start)
			return
		}
		if other.starts[0] < slot.starts[0] {
			slot = other
		}
	}
	if start > slot.starts[0] {
		*slot = caller{addr, port, [3]int64{start}}
	}
}

func (c *caller) add(start int64) {
	for i, other := range c.starts {
		if start > other {
			copy(c.starts[i+1:], c.starts[i:])
			c.starts[i] = start
		}
		if start >= other {
			return
		}
	}
}

// steady returns the newest arrival that was too soon, or from one source too many, for a poll.
func (c *callers) steady(gap time.Duration) (start int64, from netip.Addr) {
	oldest, newest := c.newest[0], c.newest[0]
	for _, one := range c.newest {
		if one.starts[0] > start && one.starts[0]-one.starts[2] < int64(2*gap) {
			start, from = one.starts[0], one.addr
		}
		if one.starts[0] < oldest.starts[0] {
			oldest = one
		} else if one.starts[0] > newest.starts[0] {
			newest = one
		}
	}
	if oldest.starts[0] != 0 && newest.starts[0]-oldest.starts[0] < int64(pollersWithin) {
		return newest.starts[0], newest.addr
	}
	return start, from
}

// role is what a flow is to a watch, by where it comes from and where it goes.
type role uint8

const (
	client role = iota
	ignored
	probe
	// scraper and sideline are at one of the ScrapePorts and SidePorts.
	scraper
	sideline
)

func (w *Watch) hasRoles() bool {
	return w.Insiders != nil || len(w.IgnoreFrom)+len(w.Checkers)+len(w.ProbePorts)+len(w.ScrapePorts)+len(w.SidePorts)+len(w.Fronts) > 0
}

func (m *matcher) roleOf(f *Flow, w *Watch) role {
	source, port := f.Orig.Src.Addr(), f.Reply.Src.Port()
	if f.mayBeBackwards() && (source == w.Addr.Unmap() || !w.Addr.IsValid() && m.own[source]) && (w.Port == 0 || w.Port == f.Orig.Src.Port()) {
		source, port = f.Orig.Dst.Addr(), f.Orig.Src.Port()
	}
	switch {
	case slices.Contains(w.IgnoreFrom, source), w.Insiders != nil && (m.everOwn[source] || w.Insiders.Has(source)):
		return ignored
	case !w.SettledAt.IsZero() && !f.StartedBefore(w.SettledAt) && slices.Contains(w.Checkers, source):
		return ignored
	case m.isProbe(f, w):
		return probe
	case slices.Contains(w.ScrapePorts, port):
		return scraper
	case slices.Contains(w.SidePorts, port):
		return sideline
	}
	return client
}

// Networks is a set of addresses that stays quick with thousands of members. Its zero value is empty.
type Networks struct {
	prefixes map[netip.Prefix]bool
	lengths  []int
}

// Add must not be called once a Watch has the set.
func (n *Networks) Add(prefix netip.Prefix) {
	if n.prefixes == nil {
		n.prefixes = map[netip.Prefix]bool{}
	}
	n.prefixes[prefix.Masked()] = true
	if !slices.Contains(n.lengths, prefix.Bits()) {
		n.lengths = append(n.lengths, prefix.Bits())
	}
}

// Has reports whether the address is in the set.
func (n *Networks) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(n.lengths, func(bits int) bool {
		prefix, err := addr.Prefix(bits)
		return err == nil && n.prefixes[prefix]
	})
}
