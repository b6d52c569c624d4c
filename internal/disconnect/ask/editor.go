package ask

import "github.com/nodeagent/nodeagent/internal/netfilter"

// smallPacket is below the least MTU that Linux accepts for a path, and hugePacket is the most that a verdict holds.
const smallPacket, hugePacket = 512, 0xffff - 4

// span is bytes that one end has not been seen to send before.
type span struct {
	seq, ack uint32
	data     []byte
}

// edit is text that takes the place of the server's bytes from a sequence number on.
type edit struct {
	at   uint32
	text []byte
}

// editor sees the packets of one connection, and edits the server's. It holds none back, so it reads
// them in the order in which they come, and what it misses costs it its proof.
type editor struct {
	// clientEnd and serverEnd follow what each has sent, once begun is set.
	clientEnd, serverEnd uint32
	begun                bool
	// adrift means that packets may have passed unseen since the last one.
	adrift bool
	// acked is the client's latest acknowledgement, and hasHoles says that it came with SACK blocks.
	acked    uint32
	hasHoles bool
	// If told is set, the server has had that acknowledgement once it acknowledges toldAt.
	toldAt uint32
	told   bool

	http1 http1
	http2 http2

	// edits are made again in every retransmission, until the client has them.
	edits []edit
	// shifted means that the one edit is a GOAWAY, in room that the kernel makes for it.
	shifted bool
	// asked means that an edit was made, and unfit that none must be.
	asked, closing, unfit bool
}

// done reports whether the connection's packets need no more looking at.
func (e *editor) done() bool {
	return len(e.edits) == 0 && !e.http1.midHead() && e.isSettled()
}

// isSettled reports whether it is too late or needless to begin asking.
func (e *editor) isSettled() bool {
	return e.asked || e.closing || e.unfit || e.http1.unfit || e.http2.leaving
}

// overlooked says that packets may have passed unseen. The room for a GOAWAY is right only if none has.
func (e *editor) overlooked() { e.http2, e.told, e.adrift = http2{}, false, true }

func (e *editor) fromClient(p *packet) {
	if !e.admit(p, true) {
		return
	}
	if distance(e.acked, p.Ack) >= 0 {
		e.acked, e.hasHoles, e.told = p.Ack, p.HasSACK, e.told && p.Ack == e.acked
	}
	if n := len(e.edits); n > 0 {
		end := e.edits[n-1].at + uint32(len(e.edits[n-1].text))
		if e.shifted {
			end += uint32(len(goAway))
		}
		if distance(end, p.Ack) >= 0 {
			e.edits = nil
		}
	}
	if e.shifted {
		return
	}
	e.catchUp(false, &e.serverEnd, p.Ack)
	s := e.fresh(p, true, &e.clientEnd)
	if len(s.data) == 0 {
		return
	}
	if !e.told && p.Ack == e.acked {
		e.toldAt, e.told = p.End(), true
	}
	e.unfit = e.unfit || isTLS(s.data) && e.http1.method == "" && e.http2.last == 0
	e.http1.fromClient(s, e.serverEnd)
	e.http2.read(true, s.data)
}

// fromServer may edit p. makeRoom shifts the server's sequence numbers by the size of a GOAWAY, and reports whether it did.
func (e *editor) fromServer(p *packet, mayAsk bool, makeRoom func() bool) {
	if !e.admit(p, false) {
		return
	}
	mayAsk = mayAsk && !e.isSettled()
	if !e.shifted {
		e.catchUp(true, &e.clientEnd, p.Ack)
		if mayAsk && e.fitsGoAway(p) && makeRoom() {
			e.edits, e.shifted = []edit{{p.Seq - uint32(len(goAway)), goAway}}, true
		} else if s := e.fresh(p, false, &e.serverEnd); len(s.data) > 0 {
			e.http2.read(false, s.data)
			e.edits = append(e.edits, e.http1.fromServer(s, mayAsk)...)
		}
	}
	for _, change := range e.edits {
		if e.shifted && p.Seq == change.at+uint32(len(goAway)) && len(p.Data()) > 0 {
			p.prepend(goAway, e.roomFor(p))
		} else {
			p.overwrite(change.at, change.text)
		}
		e.asked = true
	}
}

// roomFor returns the size to which p may grow. What is cut off may have to wait for the server's timer.
func (e *editor) roomFor(p *packet) int {
	if !e.asked && p.Flags&netfilter.PSH != 0 {
		return hugePacket // the end of a write seldom fills a packet
	}
	// One that is sent again may have been too large.
	return max(p.Size(), smallPacket)
}

// fitsGoAway reports whether p starts with a frame, and both ends know that the client has all before it.
// Then the server never again sends what the shift would move into the GOAWAY's place. So if the agent
// dies before the client has the GOAWAY, the connection stalls, and no wrong byte is delivered.
func (e *editor) fitsGoAway(p *packet) bool {
	caughtUp := p.Seq == e.serverEnd && p.Seq == e.acked && !e.hasHoles && e.told && distance(e.toldAt, p.Ack) >= 0
	return caughtUp && len(p.Data()) > 0 && e.http2.betweenFrames()
}

// admit reports whether p belongs to the conversation.
func (e *editor) admit(p *packet, fromClient bool) bool {
	e.closing = e.closing || p.Flags&(netfilter.FIN|netfilter.RST) != 0
	e.unfit = e.unfit || p.Flags&netfilter.URG != 0
	if p.Flags&(netfilter.SYN|netfilter.RST|netfilter.ACK) != netfilter.ACK {
		// The addresses may be those of a new connection by now.
		e.edits, e.closing = nil, e.closing || e.begun
		e.http1.lose()
		return false
	}
	client, server := p.Seq, p.Ack
	if !fromClient {
		client, server = server, client
	}
	// After 2 GiB unseen, what lies ahead seems to lie behind.
	behind := distance(e.clientEnd, client) < 0 || distance(e.serverEnd, server) < 0
	if !e.begun || e.adrift && behind && !e.asked {
		e.clientEnd, e.serverEnd, e.acked, e.begun = client, server, server, true
		e.http1.lose()
	}
	e.adrift = false
	return true
}

// catchUp moves one end's place on to where it is known to be.
func (e *editor) catchUp(client bool, end *uint32, to uint32) {
	if gap := distance(*end, to); gap > 0 {
		e.http1.missed(client, gap)
		e.http2.missed(client, gap)
		*end = to
	}
}

// fresh returns what p adds to its sender's bytes.
func (e *editor) fresh(p *packet, client bool, end *uint32) span {
	if len(p.Data()) == 0 || distance(*end, p.End()) <= 0 {
		return span{}
	}
	e.catchUp(client, end, p.Seq)
	s := span{seq: *end, ack: p.Ack, data: p.Data()[*end-p.Seq:]}
	*end = p.End()
	return s
}

// isTLS reports the start of a TLS record of application data.
func isTLS(data []byte) bool { return len(data) > 5 && data[0] == 0x17 && data[1] == 3 && data[2] == 3 }
