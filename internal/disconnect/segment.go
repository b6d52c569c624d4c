package disconnect

import (
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

// segment is a TCP segment whose payload, if it has one, is zeros.
type segment struct {
	conntrack.Tuple
	seq, ack       uint32
	flags, payload uint8
}

// probe makes the sender of an ACK, if it is still there, tell its numbers again. Linux answers a
// segment with payload however often it comes. This one lies wholly behind what was acknowledged,
// so it is dropped and changes nothing.
func (s segment) probe() segment {
	const payload = 2
	return segment{Tuple: s.Reversed(), flags: netfilter.ACK, seq: s.ack - 2*payload, ack: s.seq, payload: payload}
}

func (s segment) packet() netfilter.Packet {
	return netfilter.NewPacket(s.Tuple, s.seq, s.ack, s.flags, make([]byte, s.payload))
}

// parseSegment returns the zero segment for anything but TCP directly after an IP header.
func parseSegment(packet []byte) segment {
	p, _ := netfilter.ParseHeaders(packet)
	return segment{Tuple: p.Tuple, seq: p.Seq, ack: p.Ack, flags: p.Flags}
}
