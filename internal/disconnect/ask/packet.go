package ask

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	flagFIN, flagSYN, flagRST, flagPSH, flagACK, flagURG = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20

	ipv4Header, ipv6Header, tcpHeader = 20, 40, 20
	optionEnd, optionPad, optionSACK  = 0, 1, 5
)

// packet is a TCP segment with its IP header.
type packet struct {
	conntrack.Tuple
	seq, ack uint32
	flags    uint8
	// hasSACK means that its sender has received bytes beyond a hole.
	hasSACK bool

	bytes []byte
	// tcpAt and dataAt are offsets in bytes.
	tcpAt, dataAt int
	edited        bool
}

// parsePacket refuses a fragment, IP options, and a wrong checksum, which an edit would hide.
func parsePacket(b []byte) (p packet, ok bool) {
	var src, dst netip.Addr
	be := binary.BigEndian
	switch {
	case len(b) >= ipv4Header && b[0] == 0x45 && b[9] == unix.IPPROTO_TCP && be.Uint16(b[6:])&0x3fff == 0 && int(be.Uint16(b[2:])) == len(b):
		src, dst, p.tcpAt = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:])), ipv4Header
	case len(b) >= ipv6Header && b[0]>>4 == 6 && b[6] == unix.IPPROTO_TCP && int(be.Uint16(b[4:])) == len(b)-ipv6Header:
		src, dst, p.tcpAt = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), ipv6Header
	default:
		return p, false
	}
	tcp := b[p.tcpAt:]
	if len(tcp) < tcpHeader {
		return p, false
	}
	p.bytes, p.dataAt = b, p.tcpAt+int(tcp[12]>>4)*4
	if p.dataAt < p.tcpAt+tcpHeader || p.dataAt > len(b) {
		return p, false
	}
	p.Src, p.Dst = netip.AddrPortFrom(src, be.Uint16(tcp)), netip.AddrPortFrom(dst, be.Uint16(tcp[2:]))
	p.seq, p.ack, p.flags = be.Uint32(tcp[4:]), be.Uint32(tcp[8:]), tcp[13]
	p.hasSACK = hasOption(b[p.tcpAt+tcpHeader:p.dataAt], optionSACK)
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

func (p *packet) data() []byte { return p.bytes[p.dataAt:] }
func (p *packet) end() uint32  { return p.seq + uint32(len(p.data())) }

// distance is how far the sequence number to lies after from. It is negative if it lies before.
func distance(from, to uint32) int { return int(int32(to - from)) }

// overwrite puts text at a sequence number, as far as the packet covers it.
func (p *packet) overwrite(at uint32, text []byte) {
	data, offset := p.data(), distance(p.seq, at)
	if offset < len(data) && offset+len(text) > 0 && len(data) > 0 {
		copy(data[max(offset, 0):], text[max(-offset, 0):])
		p.edited = true
	}
}

// prepend puts text before the payload. What then does not fit in limit bytes is left for the server to send again.
func (p *packet) prepend(text []byte, limit int) {
	p.bytes = slices.Concat(p.bytes[:p.dataAt], text, p.data())
	p.seq, p.edited = p.seq-uint32(len(text)), true
	if len(p.bytes) > limit {
		p.bytes, p.flags = p.bytes[:limit], p.flags&^flagFIN
	}
}

// seal makes the headers agree with the edits, and returns the packet.
func (p *packet) seal() []byte {
	be, tcp := binary.BigEndian, p.bytes[p.tcpAt:]
	if p.tcpAt == ipv4Header {
		be.PutUint16(p.bytes[2:], uint16(len(p.bytes)))
		be.PutUint16(p.bytes[10:], 0)
		be.PutUint16(p.bytes[10:], fold(sum(p.bytes[:ipv4Header])))
	} else {
		be.PutUint16(p.bytes[4:], uint16(len(tcp)))
	}
	be.PutUint32(tcp[4:], p.seq)
	tcp[13] = p.flags
	be.PutUint16(tcp[16:], 0)
	be.PutUint16(tcp[16:], p.tcpChecksum())
	return p.bytes
}

// tcpChecksum relies on both kinds of IP header ending with the two addresses.
func (p *packet) tcpChecksum() uint16 {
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
