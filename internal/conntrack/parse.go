package conntrack

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
)

// Attributes that nl does not name.
const (
	ctaTupleZone     = 3
	ctaProtoinfoSCTP = 3
)

var errMalformed = errors.New("the kernel sent a malformed message")

// parser remembers whether anything in a message had the wrong size.
type parser struct{ malformed bool }

// next splits the first attribute off b.
func (p *parser) next(b []byte) (kind uint16, value, rest []byte) {
	if len(b) >= 4 {
		if size := int(binary.NativeEndian.Uint16(b)); size >= 4 && size <= len(b) {
			return binary.NativeEndian.Uint16(b[2:]) & 0x3fff, b[4:size], b[min(align(size), len(b)):]
		}
	}
	p.malformed = true
	return 0, nil, nil
}

var zeros [16]byte

// sized returns value if it has that size, and zeros otherwise.
func (p *parser) sized(value []byte, size int) []byte {
	if len(value) != size {
		p.malformed = true
		return zeros[:size]
	}
	return value
}

func (p *parser) uint16(value []byte) uint16 { return binary.BigEndian.Uint16(p.sized(value, 2)) }
func (p *parser) uint32(value []byte) uint32 { return binary.BigEndian.Uint32(p.sized(value, 4)) }
func (p *parser) uint64(value []byte) uint64 { return binary.BigEndian.Uint64(p.sized(value, 8)) }

// parse fills f from one message, without allocating.
func (f *Flow) parse(message []byte) error {
	*f = Flow{}
	if len(message) < nl.SizeofNfgenmsg {
		return errMalformed
	}
	var p parser
	for b := message[nl.SizeofNfgenmsg:]; len(b) > 0; {
		kind, value, rest := p.next(b)
		b = rest
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			var zone uint16
			if f.Protocol, zone = p.tuple(value, &f.Orig); zone != 0 {
				f.zone = zone
			}
		case nl.CTA_TUPLE_REPLY:
			p.tuple(value, &f.Reply)
		case nl.CTA_STATUS:
			f.status = p.uint32(value)
		case nl.CTA_PROTOINFO:
			p.protocolInfo(value, f)
		case nl.CTA_TIMEOUT:
			f.timeout, f.hasTimeout = p.uint32(value), true
		case nl.CTA_COUNTERS_ORIG:
			f.Sent.Packets, f.Sent.Bytes = p.pair(value)
			f.HasCounters = true
		case nl.CTA_COUNTERS_REPLY:
			f.Received.Packets, f.Received.Bytes = p.pair(value)
		case nl.CTA_ID:
			f.ID = p.uint32(value)
		case nl.CTA_ZONE:
			f.zone = p.uint16(value)
		case nl.CTA_TIMESTAMP:
			start, _ := p.pair(value)
			f.start = int64(start)
		}
	}
	if p.malformed || !f.Orig.valid() || !f.Reply.valid() {
		return errMalformed
	}
	return nil
}

func (p *parser) tuple(b []byte, t *Tuple) (protocol Protocol, zone uint16) {
	var src, dst netip.Addr
	var srcPort, dstPort uint16
	for len(b) > 0 {
		part, fields, rest := p.next(b)
		b = rest
		switch part {
		case ctaTupleZone:
			zone = p.uint16(fields)
		case nl.CTA_TUPLE_IP:
			for len(fields) > 0 {
				kind, value, rest := p.next(fields)
				fields = rest
				switch kind {
				case nl.CTA_IP_V4_SRC:
					src = netip.AddrFrom4([4]byte(p.sized(value, 4)))
				case nl.CTA_IP_V4_DST:
					dst = netip.AddrFrom4([4]byte(p.sized(value, 4)))
				case nl.CTA_IP_V6_SRC:
					src = netip.AddrFrom16([16]byte(p.sized(value, 16)))
				case nl.CTA_IP_V6_DST:
					dst = netip.AddrFrom16([16]byte(p.sized(value, 16)))
				}
			}
		case nl.CTA_TUPLE_PROTO:
			for len(fields) > 0 {
				kind, value, rest := p.next(fields)
				fields = rest
				switch kind {
				case nl.CTA_PROTO_NUM:
					protocol = Protocol(p.sized(value, 1)[0])
				case nl.CTA_PROTO_SRC_PORT:
					srcPort = p.uint16(value)
				case nl.CTA_PROTO_DST_PORT:
					dstPort = p.uint16(value)
				}
			}
		}
	}
	t.Src, t.Dst = netip.AddrPortFrom(src, srcPort), netip.AddrPortFrom(dst, dstPort)
	return protocol, zone
}

// pair reads attributes 1 and 2: packets and bytes, or start and stop.
func (p *parser) pair(b []byte) (first, second uint64) {
	for len(b) > 0 {
		kind, value, rest := p.next(b)
		b = rest
		switch kind {
		case 1:
			first = p.uint64(value)
		case 2:
			second = p.uint64(value)
		}
	}
	return first, second
}

func (p *parser) protocolInfo(b []byte, f *Flow) {
	protocol, fields, _ := p.next(b)
	if protocol != nl.CTA_PROTOINFO_TCP && protocol != ctaProtoinfoSCTP {
		return
	}
	for len(fields) > 0 {
		kind, value, rest := p.next(fields)
		fields = rest
		switch {
		case kind == nl.CTA_PROTOINFO_TCP_STATE: // SCTP's state has the same number
			f.state = p.sized(value, 1)[0]
		case kind == nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL && protocol == nl.CTA_PROTOINFO_TCP:
			f.TCPFlags = p.sized(value, 2)[0]
		}
	}
}
