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

// OwnAddresses returns the addresses of this machine, without loopback and IPVS's virtual ones.
func OwnAddresses() (map[netip.Addr]bool, error) {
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

// place is where an entrance stands, whatever its protocol.
type place struct {
	addr netip.Addr
	port uint16
	side Side
}

func (e Entrance) place() place {
	if e.Side == Translated {
		return place{side: Translated}
	}
	return place{e.Addr.Unmap(), e.Port, e.Side}
}

// shape says which parts of a place are given.
type shape struct{ addr, port bool }

// of returns the place that a watch of this shape has if it is the server's.
func (s shape) of(side Side, server netip.AddrPort) place {
	p := place{side: side}
	if s.addr {
		p.addr = server.Addr()
	}
	if s.port {
		p.port = server.Port()
	}
	return p
}

// matcher finds the watches of a flow at a cost that does not grow with their number.
type matcher struct {
	watches []Watch
	own     map[netip.Addr]bool
	// everOwn outlasts a reading: the address that kubelet probes from can go with the last pod.
	everOwn map[netip.Addr]bool
	// byPlace has the indexes of the watches.
	byPlace map[place][]int32
	shapes  [Translated + 1][]shape
	found   []int32
}

func (m *matcher) reset(watches []Watch, own map[netip.Addr]bool) {
	if m.everOwn == nil {
		m.everOwn = map[netip.Addr]bool{}
	}
	maps.Copy(m.everOwn, own)
	*m = matcher{watches: watches, own: own, everOwn: m.everOwn, byPlace: make(map[place][]int32, len(watches))}
	for i, w := range watches {
		p := w.place()
		m.byPlace[p] = append(m.byPlace[p], int32(i))
		if s := (shape{p.addr.IsValid(), p.port != 0}); !slices.Contains(m.shapes[w.Side], s) {
			m.shapes[w.Side] = append(m.shapes[w.Side], s)
		}
	}
}

// match returns the indexes of the flow's watches, each once. The next call overwrites them.
func (m *matcher) match(f *Flow) []int32 {
	m.found = m.found[:0]
	m.collect(f, Front, f.Orig.Dst, false)
	m.collect(f, Back, f.Reply.Src, false)
	if f.redirected() {
		m.collect(f, Translated, f.Orig.Dst, false)
	} else if f.mayBeBackwards() {
		m.collect(f, Front, f.Orig.Src, true)
		m.collect(f, Back, f.Orig.Src, true)
	}
	return m.found
}

func (m *matcher) collect(f *Flow, side Side, server netip.AddrPort, backwards bool) {
	for _, s := range m.shapes[side] {
		for _, i := range slices.Backward(m.byPlace[s.of(side, server)]) {
			switch w := &m.watches[i]; {
			case w.Protocol != AnyProtocol && w.Protocol != f.Protocol:
			case !s.addr && !m.own[server.Addr()]:
			case backwards && !s.port && !slices.Contains(w.ListenPorts, server.Port()):
			case backwards && slices.Contains(m.found, i):
			default:
				m.found = append(m.found, i)
			}
		}
	}
}

func (m *matcher) isProbe(f *Flow, w *Watch) bool {
	return !f.redirected() && slices.Contains(w.ProbePorts, f.Orig.Dst.Port()) && m.everOwn[f.Orig.Src.Addr()]
}
