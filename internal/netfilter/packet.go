package netfilter

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

// TCP's flags.
const (
	FIN, SYN, RST, PSH, ACK, URG = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
)

// The sizes of headers without options.
const (
	IPv4Header, IPv6Header, TCPHeader = 20, 40, 20
)

const optionEnd, optionPad, optionSACK = 0, 1, 5

// Packet is a TCP segment with its IP header. Seal writes changes of its fields into the headers.
type Packet struct {
	conntrack.Tuple
	Seq, Ack uint32
	Flags    uint8
	// HasSACK means that its sender has received bytes beyond a hole.
	HasSACK bool

	bytes []byte
	// tcpAt and dataAt are offsets in bytes.
	tcpAt, dataAt int
}

// NewPacket returns one without options.
func NewPacket(addrs conntrack.Tuple, seq, ack uint32, flags uint8, data []byte) Packet {
	const hopLimit = 64
	ip := []byte{0x45, 0, 0, 0, 0, 0, 0, 0, hopLimit, unix.IPPROTO_TCP, 0, 0}
	if addrs.Src.Addr().Is6() {
		ip = []byte{0x60, 0, 0, 0, 0, 0, unix.IPPROTO_TCP, hopLimit}
	}
	ip = slices.Concat(ip, addrs.Src.Addr().AsSlice(), addrs.Dst.Addr().AsSlice())
	tcp := make([]byte, TCPHeader)
	binary.BigEndian.PutUint16(tcp, addrs.Src.Port())
	binary.BigEndian.PutUint16(tcp[2:], addrs.Dst.Port())
	tcp[12] = TCPHeader / 4 << 4
	binary.BigEndian.PutUint16(tcp[14:], 0xffff) // a zero window would stall a peer that believed it
	return Packet{Tuple: addrs, Seq: seq, Ack: ack, Flags: flags, bytes: slices.Concat(ip, tcp, data), tcpAt: len(ip), dataAt: len(ip) + TCPHeader}
}

// ParseHeaders reads TCP directly after an IP header. The packet may be cut off after its fixed headers.
func ParseHeaders(b []byte) (p Packet, ok bool) {
	var src, dst netip.Addr
	switch {
	case len(b) >= IPv4Header+TCPHeader && b[0] == 0x45 && b[9] == unix.IPPROTO_TCP:
		src, dst, p.tcpAt = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:])), IPv4Header
	case len(b) >= IPv6Header+TCPHeader && b[0]>>4 == 6 && b[6] == unix.IPPROTO_TCP:
		src, dst, p.tcpAt = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), IPv6Header
	default:
		return p, false
	}
	be, tcp := binary.BigEndian, b[p.tcpAt:]
	p.Src, p.Dst = netip.AddrPortFrom(src, be.Uint16(tcp)), netip.AddrPortFrom(dst, be.Uint16(tcp[2:]))
	p.Seq, p.Ack, p.Flags = be.Uint32(tcp[4:]), be.Uint32(tcp[8:]), tcp[13]
	return p, true
}

// ParsePacket reads a whole one. It refuses a fragment, and a wrong checksum, which an edit would hide.
func ParsePacket(b []byte) (p Packet, ok bool) {
	if p, ok = ParseHeaders(b); !ok {
		return p, false
	}
	be := binary.BigEndian
	whole := int(be.Uint16(b[4:])) == len(b)-IPv6Header
	if p.tcpAt == IPv4Header {
		whole = int(be.Uint16(b[2:])) == len(b) && be.Uint16(b[6:])&0x3fff == 0
	}
	dataAt := p.tcpAt + int(b[p.tcpAt+12]>>4)*4
	if !whole || dataAt < p.tcpAt+TCPHeader || dataAt > len(b) {
		return p, false
	}
	p.bytes, p.dataAt, p.HasSACK = b, dataAt, hasOption(b[p.tcpAt+TCPHeader:dataAt], optionSACK)
	return p, p.tcpChecksum() == 0
}

func hasOption(options []byte, kind byte) bool {
	for len(options) > 1 && options[0] != optionEnd && options[0] != kind {
		size := 1
		if options[0] != optionPad {
			size = max(int(options[1]), 2)
		}
		options = options[min(size, len(options)):]
	}
	return len(options) > 0 && options[0] == kind
}

// Data is the payload, which may be changed in place.
func (p *Packet) Data() []byte { return p.bytes[p.dataAt:] }

// SetData replaces the payload.
func (p *Packet) SetData(data []byte) { p.bytes = slices.Concat(p.bytes[:p.dataAt], data) }

// End is the sequence number after the payload.
func (p *Packet) End() uint32 { return p.Seq + uint32(len(p.Data())) }

// Size includes the headers.
func (p *Packet) Size() int { return len(p.bytes) }

// Seal makes the headers agree with the fields and the payload, and returns the packet.
func (p *Packet) Seal() []byte {
	be, tcp := binary.BigEndian, p.bytes[p.tcpAt:]
	if p.tcpAt == IPv4Header {
		be.PutUint16(p.bytes[2:], uint16(len(p.bytes)))
		be.PutUint16(p.bytes[10:], 0)
		be.PutUint16(p.bytes[10:], fold(sum(p.bytes[:IPv4Header])))
	} else {
		be.PutUint16(p.bytes[4:], uint16(len(tcp)))
	}
	be.PutUint32(tcp[4:], p.Seq)
	be.PutUint32(tcp[8:], p.Ack)
	tcp[13] = p.Flags
	be.PutUint16(tcp[16:], 0)
	be.PutUint16(tcp[16:], p.tcpChecksum())
	return p.bytes
}

// tcpChecksum relies on both kinds of IP header ending with the two addresses.
func (p *Packet) tcpChecksum() uint16 {
	addrs := 2 * p.Src.Addr().BitLen() / 8
	return fold(sum(p.bytes[p.tcpAt-addrs:]) + unix.IPPROTO_TCP + uint32(len(p.bytes)-p.tcpAt))
}

func sum(b []byte) (total uint32) {
	for ; len(b) >= 2; b = b[2:] {
		total += uint32(b[0])<<8 | uint32(b[1])
	}
	if len(b) == 1 {
		total += uint32(b[0]) << 8
	}
	return total
}

func fold(total uint32) uint16 {
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return ^uint16(total)
}
