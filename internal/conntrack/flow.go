package conntrack

import "net/netip"

// Status bits, TCP states and flags, and SCTP states, as the kernel numbers them.
const (
	statusSeenReply = 0x2
	statusAssured   = 0x4

	tcpSynSent     = 1
	tcpSynReceived = 2
	tcpEstablished = 3
	tcpFinWait     = 4
	tcpCloseWait   = 5
	tcpLastAck     = 6
	tcpTimeWait    = 7
	tcpClose       = 8
	tcpSynSent2    = 9

	tcpFlagLiberal = 0x8
	// tcpFlagUnacked is set while that end has sent something that the other has not acknowledged.
	tcpFlagUnacked = 0x10

	sctpClosed          = 1
	sctpEstablished     = 4
	sctpShutdownAckSent = 7
)

type tuple struct{ src, dst netip.AddrPort }

func (t tuple) reversed() tuple { return tuple{t.dst, t.src} }
func (t tuple) valid() bool     { return t.src.IsValid() && t.dst.IsValid() }

// counter counts one direction's packets, with their IP and transport headers.
type counter struct{ packets, bytes uint64 }

// flow is one entry of the kernel's table.
type flow struct {
	orig, reply    tuple
	sent, received counter // by the source of orig
	start          int64   // Unix nanoseconds; zero without a timestamp
	id, status     uint32
	timeout        uint32 // seconds left
	zone           uint16
	protocol       Protocol
	state          uint8
	tcpFlags       uint8
	hasTimeout     bool
	hasCounters    bool
}

func (f *flow) is6() bool { return f.orig.src.Addr().Is6() }

// redirected does not use the NAT status bits, which IPVS leaves unset.
func (f *flow) redirected() bool { return f.reply.src != f.orig.dst }

func (f *flow) untranslated() bool { return f.reply == f.orig.reversed() }

// pickedUp reports a TCP flow whose handshake the kernel did not see. It checks such flows
// liberally, as it does not know their windows.
func (f *flow) pickedUp() bool { return f.protocol == TCP && f.tcpFlags&tcpFlagLiberal != 0 }

// mayBeBackwards reports a flow whose first recorded packet may have been the server's.
func (f *flow) mayBeBackwards() bool {
	return (f.protocol != TCP || f.pickedUp()) && f.untranslated()
}

func (f *flow) connecting() bool {
	return f.protocol == TCP && (f.state == tcpSynSent || f.state == tcpSynReceived || f.state == tcpSynSent2)
}

func (f *flow) halfClosed() bool {
	return f.protocol == TCP && (f.state == tcpFinWait || f.state == tcpCloseWait)
}

func (f *flow) finished() bool {
	switch f.protocol {
	case TCP:
		return f.state >= tcpLastAck && f.state <= tcpClose
	case SCTP:
		return f.state == sctpClosed || f.state == sctpShutdownAckSent
	}
	return false
}

// oneShot reports a few datagrams that have each had an answer, as in a DNS lookup.
func (f *flow) oneShot() bool {
	return f.protocol == UDP && f.sent.packets == f.received.packets && f.sent.packets > 0 && f.sent.packets <= 4
}
