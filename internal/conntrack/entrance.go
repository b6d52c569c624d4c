// Package conntrack reads the kernel's connection table and sums it up by entrance.
// It knows nothing of Kubernetes.
package conntrack

import (
	"net/netip"
	"time"
)

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that an entrance can name. AnyProtocol covers the other three.
const (
	AnyProtocol Protocol = 0
	TCP         Protocol = 6
	UDP         Protocol = 17
	SCTP        Protocol = 132
)

// Side says which end of a flow an entrance is compared with.
type Side uint8

const (
	// Front is the address that the client dialled: the original destination.
	Front Side = iota
	// Back is the address that answers, after any translation: the reply source.
	Back
	// Translated is any flow that was dialled at one of the machine's addresses and is answered
	// from elsewhere. It stands in for entrances that are not known. Addr and Port are unused.
	Translated
)

// Entrance is an address and port by which clients come in. One flow can count for several.
type Entrance struct {
	Side Side
	// Addr is zero for any of the machine's own addresses, loopback excepted.
	Addr netip.Addr
	// Port is zero for any port.
	Port     uint16
	Protocol Protocol
}

// Watch asks for the traffic of one entrance.
type Watch struct {
	Entrance
	// SettledAt, if set, is when arrivals should have stopped. Those around it are told from sparse polls.
	SettledAt time.Time
	// IgnoreFrom are sources whose flows count for nothing, and that Walk leaves out.
	IgnoreFrom []netip.Addr
	// Checkers are sources whose flows count for nothing if they start after SettledAt.
	Checkers []netip.Addr
	// Insiders, if set, are such sources too, and so are the machine's own addresses.
	Insiders *Networks
	// ProbePorts has a port for each check that the machine itself makes. Untranslated flows from one
	// of its addresses to such a port count for nothing, unless they are too many or last too long.
	ProbePorts []uint16
	// ScrapePorts are the server's ports for metrics. Their flows count for nothing while they are few and sparse.
	ScrapePorts []uint16
	// SidePorts are those that may be scraped. After SettledAt, a few sparsely used connections to them are idle.
	SidePorts []uint16
	// ListenPorts help an entrance on any port to recognise flows that the kernel picked up in
	// mid-stream, and so recorded the wrong way round.
	ListenPorts []uint16
	// Fronts are entrances of the machine that lead to this server. Summary.Bypassed goes by them.
	Fronts []Entrance
	// OnInUse, if set, is given each flow in use that a reading finds. It must not keep the pointer.
	OnInUse func(f *Flow, now time.Time)
}

// Summary is the traffic of one entrance. Flows that never carried payload are not traffic.
type Summary struct {
	// InUse counts open flows that moved payload within the idle limit, or wait for an answer, and young ones that may yet.
	InUse int
	// Ongoing counts those of them that have been in one request, upload or download for some seconds.
	Ongoing int
	// Idle counts the other open flows.
	Idle int
	// Arrivals counts the flows, open or closed, that started in the last two minutes.
	Arrivals int
	// LastArrival is the start of the newest flow that this or an earlier reading has seen.
	LastArrival time.Time
	// LastPayload is the last time that any flow is known to have moved payload.
	LastPayload time.Time
	// UsualGap is the mean time between arrivals up to LastArrival. Zero means that none was seen.
	UsualGap time.Duration
	// UsualPause is the longest silence that keeps coming back, as it does in bursty traffic.
	UsualPause time.Duration
	// Checks counts the flows of the last ten seconds that only shook hands.
	Checks int
	// Late counts the arrivals after SettledAt.
	Late int
	// LastSteady is the newest arrival near or after SettledAt that was no sparse poll. SteadyFrom sent it.
	LastSteady time.Time
	SteadyFrom netip.Addr
	// Bypassed means that the watch has Fronts, and some client has come by none of them.
	Bypassed bool
	// Hidden means that the server's own sockets have shown connections that the table does not.
	Hidden bool
}
