package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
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

// place is an entrance without its protocol. Its address is in numbers, which are quick to hash.
type place struct {
	addr struct{ high, low uint64 }
	port uint16
	side Side
	// addrBits is zero for any of the machine's addresses.
	addrBits uint8
}

func placeOf(side Side, addr netip.Addr, port uint16) place {
	p, bytes := place{port: port, side: side, addrBits: uint8(addr.BitLen())}, addr.As16()
	p.addr.high, p.addr.low = binary.BigEndian.Uint64(bytes[:]), binary.BigEndian.Uint64(bytes[8:])
	return p
}

func (p place) hash() uint64 {
	return (p.addr.high*0xd6e8feb86659fd93 ^ p.addr.low ^ uint64(p.port)<<32 ^ uint64(p.side)<<48) * 0x9e3779b97f4a7c15
}

// link is a watch in its bucket's chain.
type link struct {
	place    place
	protocol Protocol
	next     int32
}

// Most buckets are empty, which is all that most flows of others look at.
const bucketsPerWatch, fewestBuckets = 4, 256

// shape says which parts of a place are given.
type shape struct{ addr, port bool }

// of returns the place that a watch of this shape has if it is the server's.
func (s shape) of(side Side, server netip.AddrPort) place {
	p := place{side: side}
	if s.addr {
		p = placeOf(side, server.Addr(), 0)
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
	// buckets and links are a hash table of the watches, and point to them by index plus one. It stays
	// in the processor's cache where a Go map of thousands, and the watches themselves, do not.
	// With a map, a full table with 10,000 entrances takes a tenth longer to read.
	buckets []int32
	links   []link
	shapes  [Translated + 1][]shape
	found   []int32
}

func (m *matcher) bucket(p place) *int32 {
	i, _ := bits.Mul64(p.hash(), uint64(len(m.buckets)))
	return &m.buckets[i]
}

// emptied returns n zero elements, in the memory of s if they fit.
func emptied[E any](s []E, n int) []E {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}

func (m *matcher) reset(watches []Watch, own map[netip.Addr]bool) error {
	if m.everOwn == nil {
		m.everOwn = map[netip.Addr]bool{}
	}
	maps.Copy(m.everOwn, own)
	*m = matcher{
		watches: watches, own: own, everOwn: m.everOwn,
		buckets: emptied(m.buckets, max(bucketsPerWatch*len(watches), fewestBuckets)), links: emptied(m.links, len(watches)),
	}
	for i, w := range watches {
		p := placeOf(w.Side, w.Addr.Unmap(), w.Port)
		switch {
		case w.Side > Translated:
			return fmt.Errorf("watch %d has the unknown side %d", i, w.Side)
		case w.Side == Translated:
			p = place{side: Translated}
		}
		first := m.bucket(p)
		m.links[i], *first = link{p, w.Protocol, *first}, int32(i+1)
		if s := (shape{p.addrBits != 0, p.port != 0}); !slices.Contains(m.shapes[w.Side], s) {
			m.shapes[w.Side] = append(m.shapes[w.Side], s)
		}
	}
	return nil
}

// fetch brings the flows' links into the cache, and returns a number of no meaning. Only at the
// front can there be thousands, one for each port and address of each Service.
func (m *matcher) fetch(flows []Flow) (fetched int64) {
	var buckets [lookAhead]*int32
	for _, s := range m.shapes[Front] {
		for i := range flows {
			buckets[i] = m.bucket(s.of(Front, flows[i].Orig.Dst))
		}
		for _, first := range buckets[:len(flows)] {
			fetched += int64(m.links[max(*first-1, 0)].next)
		}
	}
	return fetched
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
		p := s.of(side, server)
		for n := *m.bucket(p); n != 0; n = m.links[n-1].next {
			switch l := &m.links[n-1]; {
			case l.place != p, l.protocol != AnyProtocol && l.protocol != f.Protocol:
			case !s.addr && !m.own[server.Addr()]:
			case backwards && !s.port && !slices.Contains(m.watches[n-1].ListenPorts, server.Port()):
			case backwards && slices.Contains(m.found, n-1):
			default:
				m.found = append(m.found, n-1)
			}
		}
	}
}

func (m *matcher) isProbe(f *Flow, w *Watch) bool {
	return !f.redirected() && slices.Contains(w.ProbePorts, f.Orig.Dst.Port()) && m.everOwn[f.Orig.Src.Addr()]
}

func (m *matcher) cameBy(f *Flow, fronts []Entrance) bool {
	dialled := f.Orig.Dst
	return slices.ContainsFunc(fronts, func(e Entrance) bool {
		return e.Port == dialled.Port() && (e.Addr.Unmap() == dialled.Addr() || !e.Addr.IsValid() && m.own[dialled.Addr()])
	})
}
