package conntrack

import (
	"net/netip"
	"time"
)

// Status bits, TCP states and flags, and SCTP states, as the kernel numbers them.
const (
	statusExpected       = 0x1
	statusSeenReply      = 0x2
	statusAssured        = 0x4
	statusConfirmed      = 0x8
	statusSourceNAT      = 0x10
	statusDestinationNAT = 0x20
	statusShifted        = 0x40
	statusHelper         = 0x2000
	statusOffloaded      = 0xc000

	tcpSynSent     = 1
	tcpSynReceived = 2
	tcpEstablished = 3
	tcpFinWait     = 4
	tcpCloseWait   = 5
	tcpLastAck     = 6
	tcpTimeWait    = 7
	tcpClose       = 8
	tcpSynSent2    = 9

	tcpFlagSACK    = 0x2
	tcpFlagLiberal = 0x8
	// TCPFlagUnacked is set while that end has sent something that the other has not acknowledged.
	TCPFlagUnacked = 0x10

	sctpClosed          = 1
	sctpEstablished     = 4
	sctpShutdownAckSent = 7
)

// Tuple has the addresses of one direction of a flow.
type Tuple struct{ Src, Dst netip.AddrPort }

// Reversed is the opposite direction.
func (t Tuple) Reversed() Tuple { return Tuple{t.Dst, t.Src} }
func (t Tuple) valid() bool     { return t.Src.IsValid() && t.Dst.IsValid() }

// Counter counts one direction's packets, with their IP and transport headers.
type Counter struct{ Packets, Bytes uint64 }

// Flow is one entry of the kernel's table.
type Flow struct {
	Orig, Reply    Tuple
	Sent, Received Counter // by the source of Orig
	start          int64   // Unix nanoseconds; zero without a timestamp
	ID, status     uint32
	timeout        uint32 // seconds left
	zone           uint16
	Protocol       Protocol
	state          uint8
	// TCPFlags are the kernel's, for the source of Orig.
	TCPFlags    uint8
	hasTimeout  bool
	HasCounters bool
}

func (f *Flow) is6() bool { return f.Orig.Src.Addr().Is6() }

// redirected does not use the NAT status bits, which IPVS leaves unset.
func (f *Flow) redirected() bool { return f.Reply.Src != f.Orig.Dst }

// Untranslated reports a flow to which neither NAT nor a shift applies.
func (f *Flow) Untranslated() bool { return f.Reply == f.Orig.Reversed() && !f.Shifted() }

// olderThanEntry reports a TCP flow whose entry has not seen the handshake. The kernel checks such
// flows liberally, as it does not know their windows.
func (f *Flow) olderThanEntry() bool { return f.Protocol == TCP && f.TCPFlags&tcpFlagLiberal != 0 }

// PickedUp reports a flow that the kernel first saw in mid-stream.
func (f *Flow) PickedUp() bool { return f.olderThanEntry() && !f.Shifted() }

// Shifted reports a flow whose entry Table.Shift has made.
func (f *Flow) Shifted() bool { return f.olderThanEntry() && f.status&statusShifted != 0 }

// StartedBefore reports whether the flow did, or may have.
func (f *Flow) StartedBefore(moment time.Time) bool {
	return f.start <= moment.UnixNano() || f.olderThanEntry()
}

// mayBeBackwards reports a flow whose first recorded packet may have been the server's.
func (f *Flow) mayBeBackwards() bool {
	return (f.Protocol != TCP || f.PickedUp()) && f.Untranslated()
}

func (f *Flow) connecting() bool {
	return f.Protocol == TCP && (f.state == tcpSynSent || f.state == tcpSynReceived || f.state == tcpSynSent2)
}

func (f *Flow) halfClosed() bool {
	return f.Protocol == TCP && (f.state == tcpFinWait || f.state == tcpCloseWait)
}

func (f *Flow) finished() bool {
	switch f.Protocol {
	case TCP:
		return f.state >= tcpLastAck && f.state <= tcpClose
	case SCTP:
		return f.state == sctpClosed || f.state == sctpShutdownAckSent
	}
	return false
}

// oneShot reports a few datagrams that have each had an answer, as in a DNS lookup.
func (f *Flow) oneShot() bool {
	return f.Protocol == UDP && f.Sent.Packets == f.Received.Packets && f.Sent.Packets > 0 && f.Sent.Packets <= 4
}

// Established reports a TCP flow that is past its handshake, and that neither end has begun to close.
func (f *Flow) Established() bool { return f.Protocol == TCP && f.state == tcpEstablished }

// MovedSince returns what each end has sent since an earlier reading of the flow, with the sizes of IPv4.
func (f *Flow) MovedSince(old *Flow) (client, server Counter) {
	client = Counter{f.Sent.Packets - old.Sent.Packets, f.Sent.Bytes - old.Sent.Bytes}
	server = Counter{f.Received.Packets - old.Received.Packets, f.Received.Bytes - old.Received.Bytes}
	return client.asIPv4(f), server.asIPv4(f)
}
