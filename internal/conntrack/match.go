package conntrack

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// ipvsDevice holds every virtual service's address, none of which is the machine's own.
const ipvsDevice = "kube-ipvs0"

func ownAddresses() (map[netip.Addr]bool, error) {
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	// Interfaces come and go with pods, which interrupts the listing.
	for tries := 0; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 5; tries++ {
		list, err = netlink.AddrList(nil, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil, fmt.Errorf("list this machine's addresses: %w", err)
	}
	ipvsIndex := -1
	if link, err := netlink.LinkByName(ipvsDevice); err == nil {
		ipvsIndex = link.Attrs().Index
	}
	own := map[netip.Addr]bool{}
	for _, a := range list {
		if addr, ok := netip.AddrFromSlice(a.IP); ok && a.LinkIndex != ipvsIndex && !addr.IsLoopback() {
			own[addr.Unmap()] = true
		}
	}
	return own, nil
}

// place is an entrance without its protocol.
type place struct {
	addr netip.Addr
	port uint16
	side Side
}

// shape says which parts of a place are given.
type shape struct{ addr, port bool }

// matcher finds the watches of a flow at a cost that does not grow with their number.
type matcher struct {
	watches []Watch
	own     map[netip.Addr]bool
	// everOwn outlasts a reading: the address that kubelet probes from can go with the last pod.
	everOwn map[netip.Addr]bool
	// first and next chain the watches of one place. They hold indexes plus one.
	first  map[place]int32
	next   []int32
	shapes [Translated + 1][]shape
	found  []int32
	// ports marks those that a watch names, which spares most flows the map.
	ports [1 << 16 / 64]uint64
	// lastPlace and lastFirst are the last look into first, as one entrance often has most flows.
	lastPlace place
	lastFirst int32
}

func (m *matcher) reset(watches []Watch, own map[netip.Addr]bool) error {
	if m.first == nil {
		m.first = make(map[place]int32, len(watches))
		m.everOwn = map[netip.Addr]bool{}
	}
	maps.Copy(m.everOwn, own)
	clear(m.first)
	*m = matcher{watches: watches, own: own, everOwn: m.everOwn, first: m.first, next: m.next[:0]}
	for i, w := range watches {
		p := place{w.Addr.Unmap().WithZone(""), w.Port, w.Side}
		switch {
		case w.Side > Translated:
			return fmt.Errorf("watch %d has the unknown side %d", i, w.Side)
		case w.Side == Translated:
			p = place{side: Translated}
		}
		m.next = append(m.next, m.first[p])
		m.first[p] = int32(i + 1)
		m.ports[p.port/64] |= 1 << (p.port % 64)
		if s := (shape{p.addr.IsValid(), p.port != 0}); !slices.Contains(m.shapes[w.Side], s) {
			m.shapes[w.Side] = append(m.shapes[w.Side], s)
		}
	}
	m.lastFirst = m.first[m.lastPlace]
	return nil
}

// match returns the indexes of the flow's watches, each once. The next call overwrites them.
func (m *matcher) match(f *flow) []int32 {
	m.found = m.found[:0]
	m.collect(f, Front, f.orig.dst, false)
	m.collect(f, Back, f.reply.src, false)
	if f.redirected() {
		m.collect(f, Translated, f.orig.dst, false)
	} else if f.mayBeBackwards() {
		m.collect(f, Front, f.orig.src, true)
		m.collect(f, Back, f.orig.src, true)
	}
	return m.found
}

func (m *matcher) collect(f *flow, side Side, server netip.AddrPort, backwards bool) {
	for _, s := range m.shapes[side] {
		p := place{side: side}
		if s.addr {
			p.addr = server.Addr()
		}
		if s.port {
			p.port = server.Port()
		}
		if m.ports[p.port/64]&(1<<(p.port%64)) == 0 {
			continue
		}
		if p != m.lastPlace {
			m.lastPlace, m.lastFirst = p, m.first[p]
		}
		n := m.lastFirst
		if n == 0 || !s.addr && !m.own[server.Addr()] {
			continue
		}
		for ; n != 0; n = m.next[n-1] {
			w := &m.watches[n-1]
			switch {
			case w.Protocol != AnyProtocol && w.Protocol != f.protocol:
			case backwards && !s.port && !slices.Contains(w.ListenPorts, server.Port()):
			case backwards && slices.Contains(m.found, n-1):
			default:
				m.found = append(m.found, n-1)
			}
		}
	}
}

func (m *matcher) isProbe(f *flow, w *Watch) bool {
	return slices.Contains(w.ProbePorts, f.orig.dst.Port()) && !f.redirected() && m.everOwn[f.orig.src.Addr()]
}
