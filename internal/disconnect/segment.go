package disconnect

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	flagRST = 0x04
	flagACK = 0x10

	ipv4Header = 20
	ipv6Header = 40
	tcpHeader  = 20
	hopLimit   = 64
)

// segment is a TCP segment whose payload, if it has one, is zeros.
type segment struct {
	conntrack.Tuple
	seq, ack uint32
	flags    uint8
	// payload is even, for the checksum's sake.
	payload uint8
}

// probe makes the sender of an ACK, if it is still there, tell its numbers again. Linux answers a
// segment with payload however often it comes. This one lies wholly behind what was acknowledged,
// so it is dropped and changes nothing.
func (s segment) probe() segment {
	const payload = 2
	return segment{Tuple: s.Reversed(), flags: flagACK, seq: s.ack - 2*payload, ack: s.seq, payload: payload}
}

// packet returns the segment with its IP header. The kernel fills in IPv4's header checksum.
func (s segment) packet() []byte {
	size := tcpHeader + s.payload
	tcp := make([]byte, size)
	binary.BigEndian.PutUint16(tcp, s.Src.Port())
	binary.BigEndian.PutUint16(tcp[2:], s.Dst.Port())
	binary.BigEndian.PutUint32(tcp[4:], s.seq)
	binary.BigEndian.PutUint32(tcp[8:], s.ack)
	tcp[12], tcp[13] = tcpHeader/4<<4, s.flags
	binary.BigEndian.PutUint16(tcp[14:], 0xffff) // a zero window would stall a peer that believed it

	addrs := append(s.Src.Addr().AsSlice(), s.Dst.Addr().AsSlice()...)
	binary.BigEndian.PutUint16(tcp[16:], checksum(slices.Concat(addrs, []byte{0, byte(conntrack.TCP), 0, size}, tcp)))
	if s.Src.Addr().Is4() {
		return slices.Concat([]byte{0x45, 0, 0, ipv4Header + size, 0, 0, 0, 0, hopLimit, byte(conntrack.TCP), 0, 0}, addrs, tcp)
	}
	return slices.Concat([]byte{0x60, 0, 0, 0, 0, size, byte(conntrack.TCP), hopLimit}, addrs, tcp)
}

func checksum(b []byte) uint16 {
	var sum uint32
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// parseSegment returns the zero segment for anything but TCP directly after an IP header.
func parseSegment(packet []byte) segment {
	var src, dst netip.Addr
	var tcp []byte
	switch {
	case len(packet) >= ipv4Header && packet[0] == 0x45 && packet[9] == byte(conntrack.TCP):
		src, dst, tcp = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:])), packet[ipv4Header:]
	case len(packet) >= ipv6Header && packet[0]>>4 == 6 && packet[6] == byte(conntrack.TCP):
		src, dst, tcp = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:])), packet[ipv6Header:]
	}
	if len(tcp) < tcpHeader {
		return segment{}
	}
	return segment{
		Tuple: conntrack.Tuple{Src: netip.AddrPortFrom(src, binary.BigEndian.Uint16(tcp)), Dst: netip.AddrPortFrom(dst, binary.BigEndian.Uint16(tcp[2:]))},
		seq:   binary.BigEndian.Uint32(tcp[4:]),
		ack:   binary.BigEndian.Uint32(tcp[8:]),
		flags: tcp[13],
	}
}
