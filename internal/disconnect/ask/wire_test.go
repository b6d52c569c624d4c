package ask

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

// write is one call of an application, made once it has read so many of its peer's bytes.
type write struct {
	data  []byte
	after int
}

// talk is what the two applications of a connection write.
type talk struct{ client, server []write }

func joined(writes []write) (all []byte) {
	for _, w := range writes {
		all = append(all, w.data...)
	}
	return all
}

// end is a small TCP. Offsets count from the start of each stream.
type end struct {
	conntrack.Tuple
	start, peerStart uint32
	writes           []write
	// cuts are where the writes end.
	cuts        []int
	out         []byte
	acked, sent int
	in          []byte
	beyond      map[int]byte
	owesAck     bool
}

// wire is a connection through a node, on paths that lose, repeat and reorder packets.
type wire struct {
	random         *rand.Rand
	client, server end
	// near is on its way to the node, and far from it.
	near, far []packet
	mss       int
	// trouble is the chance of each kind of it for a packet.
	trouble float64

	editor editor
	// The editor sees packets from one step until another, at which the agent dies.
	joinAt, dieAt, step int
	shift               uint32
}

func newWire(random *rand.Rand, t talk) *wire {
	addrs := conntrack.Tuple{Src: netip.MustParseAddrPort("10.0.0.1:4000"), Dst: netip.MustParseAddrPort("10.0.0.2:80")}
	if random.IntN(2) == 0 {
		addrs = conntrack.Tuple{Src: netip.MustParseAddrPort("[fd00::1]:4000"), Dst: netip.MustParseAddrPort("[fd00::2]:80")}
	}
	// The numbers wrap round in some of the connections.
	first, second := -random.Uint32N(20_000), -random.Uint32N(50_000)
	return &wire{
		random: random, mss: []int{100, 536, 1460}[random.IntN(3)], trouble: []float64{0, 0.01, 0.05}[random.IntN(3)], joinAt: random.IntN(200), dieAt: 1 << 30,
		client: end{Tuple: addrs, start: first, peerStart: second, writes: t.client, beyond: map[int]byte{}},
		server: end{Tuple: addrs.Reversed(), start: second, peerStart: first, writes: t.server, beyond: map[int]byte{}},
	}
}

// run goes on until all is acknowledged or the connection is stuck.
func (w *wire) run() {
	for timeouts := 0; timeouts < 50; w.step++ {
		had := len(w.client.in) + len(w.server.in)
		sender, queue := []*end{&w.client, &w.server}[w.random.IntN(2)], []*[]packet{&w.near, &w.far}[w.random.IntN(2)]
		w.send(sender)
		w.move(queue)
		w.move(queue)
		if had < len(w.client.in)+len(w.server.in) {
			timeouts = 0
		}
		if quiet := len(w.near)+len(w.far) == 0 && !w.client.hasNews() && !w.server.hasNews(); quiet || w.troubled() {
			w.resend(sender)
			if quiet {
				timeouts++
			}
		}
	}
}

func (w *wire) troubled() bool { return w.random.Float64() < w.trouble }

func (e *end) hasNews() bool {
	return e.owesAck || e.sent < len(e.out) || len(e.writes) > 0 && e.writes[0].after <= len(e.in)
}

// send often ends a packet where a write ends, as that is where a body can pass for a message.
func (w *wire) send(e *end) {
	for len(e.writes) > 0 && e.writes[0].after <= len(e.in) {
		e.out, e.writes = append(e.out, e.writes[0].data...), e.writes[1:]
		e.cuts = append(e.cuts, len(e.out))
	}
	to := min(len(e.out), e.sent+w.mss)
	if next, _ := slices.BinarySearch(e.cuts, e.sent+1); next < len(e.cuts) && w.random.IntN(4) > 0 {
		to = min(to, e.cuts[next])
	}
	if to > e.sent || e.owesAck {
		w.near, e.sent = append(w.near, e.packet(e.sent, to)), to
	}
}

// resend cuts the bytes anew.
func (w *wire) resend(e *end) {
	if e.acked < e.sent {
		w.near = append(w.near, e.packet(e.acked, min(e.sent, e.acked+1+w.random.IntN(w.mss))))
	}
}

func (e *end) packet(from, to int) packet {
	e.owesAck = false
	return makePacket(e.Tuple, e.start+uint32(from), e.peerStart+uint32(len(e.in)), len(e.beyond) > 0, e.out[from:to])
}

func makePacket(addrs conntrack.Tuple, seq, ack uint32, sack bool, data []byte) packet {
	p := packet{Packet: netfilter.NewPacket(addrs, seq, ack, netfilter.ACK, data)}
	p.HasSACK = sack
	return p
}

func reparse(p *packet) packet {
	parsed, ok := parsePacket(bytes.Clone(p.Seal()))
	if !ok {
		panic("a sealed packet does not parse")
	}
	parsed.HasSACK = p.HasSACK
	return parsed
}

func (w *wire) move(queue *[]packet) {
	if len(*queue) == 0 {
		return
	}
	i := 0
	if w.troubled() {
		i = w.random.IntN(len(*queue))
	}
	p := reparse(&(*queue)[i])
	if !w.troubled() {
		*queue = slices.Delete(*queue, i, i+1)
	}
	switch {
	case w.troubled():
	case queue == &w.near:
		w.forward(p)
	case p.Tuple == w.client.Tuple:
		w.server.receive(p)
	default:
		w.client.receive(p)
	}
}

// forward is the node: the editor, and then the kernel's shift.
func (w *wire) forward(p packet) {
	fromClient := p.Tuple == w.client.Tuple
	if w.step >= w.joinAt && w.step < w.dieAt && !w.editor.done() {
		if fromClient {
			w.editor.fromClient(&p)
		} else {
			w.editor.fromServer(&p, true, func() bool { w.shift = uint32(len(goAway)); return true })
		}
		if w.dieAt < 1<<30 && w.editor.asked && w.random.IntN(2) == 0 {
			w.dieAt = w.step // the worst moment: the packet is lost with the queue
			return
		}
		p = reparse(&p)
	}
	if fromClient {
		p.Ack -= w.shift
	} else {
		p.Seq += w.shift
	}
	w.far = append(w.far, makePacket(p.Tuple, p.Seq, p.Ack, p.HasSACK, p.Data()))
}

func (e *end) receive(p packet) {
	if acked := distance(e.start, p.Ack); acked <= e.sent {
		e.acked = max(e.acked, acked)
	}
	from := distance(e.peerStart, p.Seq)
	for i, b := range p.Data() {
		if e.owesAck = true; from+i == len(e.in) && len(e.beyond) == 0 {
			e.in = append(e.in, b)
		} else if _, has := e.beyond[from+i]; !has && from+i >= len(e.in) {
			e.beyond[from+i] = b
		}
	}
	for b, has := e.beyond[len(e.in)]; has; b, has = e.beyond[len(e.in)] {
		delete(e.beyond, len(e.in))
		e.in = append(e.in, b)
	}
}
