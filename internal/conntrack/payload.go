package conntrack

// The table counts packets and bytes, headers included. These are the sizes of TCP segments that
// carry nothing, over IPv4. Counters that they do not explain exactly are taken for payload.
const (
	plainSegment   = 40
	stampedSegment = 52 // with the timestamp option
	sackBlock      = 12
	largestHeader  = 80
	ipv6Extra      = 20
)

// dialect is a set of TCP options that both ends agreed on.
type dialect struct {
	segment     uint64
	syn, synAck []uint64
}

var dialects = [...]dialect{
	{stampedSegment, []uint64{56, 60}, []uint64{56, 60}},
	{plainSegment, []uint64{44, 48, 52, 60}, []uint64{44, 48, 52}},
}

// asIPv4 takes off what IPv6's longer header adds.
func (c Counter) asIPv4(f *Flow) Counter {
	if f.is6() {
		c.Bytes -= c.Packets * ipv6Extra
	}
	return c
}

func (c Counter) allOfSize(size uint64) bool { return c.Bytes == c.Packets*size }

// Bare reports TCP segments that carried nothing.
func (c Counter) Bare() bool { return c.allOfSize(plainSegment) || c.allOfSize(stampedSegment) }

// surelyPayload rules out acknowledgements with any options, which come in words of four bytes.
func (c Counter) surelyPayload() bool { return c.Bytes%4 != 0 || c.Bytes > c.Packets*largestHeader }

// carriedPayload judges a flow by its whole life.
func (f *Flow) carriedPayload() bool {
	if f.Protocol != TCP {
		return true
	}
	sent, received := f.Sent.asIPv4(f), f.Received.asIPv4(f)
	switch {
	case f.Shifted():
		return true
	case f.PickedUp():
		// Its past is unknown. A stray segment that nobody answered is no connection, though.
		return f.status&statusSeenReply != 0 || !f.HasCounters || !sent.Bare()
	case f.connecting(), f.finished() && f.status&statusAssured == 0:
		return false
	case !f.HasCounters, sent.surelyPayload(), received.surelyPayload():
		return true
	}
	for i := range dialects {
		d := &dialects[i]
		if sent.handshakeOnly(d.segment, d.syn, f) && received.handshakeOnly(d.segment, d.synAck, f) {
			return false
		}
	}
	return true
}

// HasSentOnly reports whether a packet of this size from the client is all that has followed the handshake.
func (f *Flow) HasSentOnly(size int) bool {
	if !f.HasCounters || f.olderThanEntry() || f.Sent.Bytes <= uint64(size) {
		return false
	}
	before := *f
	before.Sent = Counter{f.Sent.Packets - 1, f.Sent.Bytes - uint64(size)}
	return f.Established() && !before.carriedPayload()
}

// handshakeOnly reports whether SYNs, empty segments and resets add up to the counter.
// A repeated SYN looks like a few bytes of payload, so it is believed only of a short flow that is over.
func (c Counter) handshakeOnly(segment uint64, synSizes []uint64, f *Flow) bool {
	const mostSyns, mostResets, mostAfterRepeat, leastOptions = 7, 3, 3, 8
	maxSyns, maxResets := uint64(1), uint64(0)
	if f.finished() {
		maxSyns = mostSyns
	}
	if f.state == tcpClose {
		maxResets = mostResets
	}
	for syns := uint64(1); syns <= min(maxSyns, c.Packets); syns++ {
		others := c.Packets - syns
		if syns > 1 && others > mostAfterRepeat {
			continue
		}
		for resets := range min(maxResets, others) + 1 {
			for _, syn := range synSizes {
				if syns > 1 && syn-segment < leastOptions {
					continue // any payload of whole words would fit
				}
				if c.Bytes == syns*syn+resets*plainSegment+(others-resets)*segment {
					return true
				}
			}
		}
	}
	return false
}

// onlyUpkeep reports whether what an established flow moved between two readings was
// acknowledgements and keep-alive probes.
func onlyUpkeep(a, b Counter) bool {
	for _, segment := range [...]uint64{stampedSegment, plainSegment} {
		if a.allOfSize(segment) && b.allOfSize(segment) || oneByteProbes(a, b, segment) || oneByteProbes(b, a, segment) {
			return true
		}
	}
	return false
}

// oneByteProbes tells probes from a trickle of single bytes by the answer: a probe repeats an
// old byte, which the peer reports in a SACK block.
func oneByteProbes(probes, answers Counter, segment uint64) bool {
	return probes.Packets == answers.Packets && probes.allOfSize(segment+1) && answers.allOfSize(segment+sackBlock)
}
