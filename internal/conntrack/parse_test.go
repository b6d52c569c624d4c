package conntrack

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func randomFlow(r *rand.Rand) flow {
	size := []int{4, 16}[r.IntN(2)]
	end := func() netip.AddrPort {
		b := make([]byte, size)
		for i := range b {
			b[i] = byte(r.Uint32())
		}
		a, _ := netip.AddrFromSlice(b)
		return at(a, uint16(r.Uint32()))
	}
	f := flow{
		orig: tuple{end(), end()}, reply: tuple{end(), end()}, protocol: []Protocol{TCP, UDP, SCTP}[r.IntN(3)],
		id: r.Uint32(), status: r.Uint32(), zone: uint16(r.Uint32()), start: r.Int64(),
	}
	if f.hasCounters = r.IntN(2) == 0; f.hasCounters {
		f.sent, f.received = counter{r.Uint64(), r.Uint64()}, counter{r.Uint64(), r.Uint64()}
	}
	if f.hasTimeout = r.IntN(2) == 0; f.hasTimeout {
		f.timeout = r.Uint32()
	}
	if f.protocol != UDP {
		f.state = uint8(r.IntN(10))
	}
	if f.protocol == TCP {
		f.tcpFlags = uint8(r.Uint32())
	}
	return f
}

// encode writes the attributes in random order, with an unknown one among them.
func encode(f flow, r *rand.Rand) []byte {
	pair := func(kind int, first, second uint64) *nl.RtAttr {
		a := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
		a.AddRtAttr(1, nl.BEUint64Attr(first))
		a.AddRtAttr(2, nl.BEUint64Attr(second))
		return a
	}
	info := nl.NewRtAttr(nl.CTA_PROTOINFO|unix.NLA_F_NESTED, nil)
	fields := info.AddRtAttr(map[Protocol]int{TCP: 1, UDP: 9, SCTP: 3}[f.protocol], nil)
	fields.AddRtAttr(1, []byte{f.state})
	fields.AddRtAttr(4, []byte{f.tcpFlags, 0})
	attributes := []*nl.RtAttr{
		f.orig.attribute(1, f.protocol), f.reply.attribute(2, f.protocol), info, pair(20, uint64(f.start), 1),
		nl.NewRtAttr(3, nl.BEUint32Attr(f.status)), nl.NewRtAttr(12, nl.BEUint32Attr(f.id)),
		nl.NewRtAttr(18, nl.BEUint16Attr(f.zone)), nl.NewRtAttr(99, make([]byte, r.IntN(9))),
	}
	if f.hasCounters {
		attributes = append(attributes, pair(9, f.sent.packets, f.sent.bytes), pair(10, f.received.packets, f.received.bytes))
	}
	if f.hasTimeout {
		attributes = append(attributes, nl.NewRtAttr(7, nl.BEUint32Attr(f.timeout)))
	}
	message := make([]byte, nl.SizeofNfgenmsg)
	for _, i := range r.Perm(len(attributes)) {
		message = append(message, attributes[i].Serialize()...)
	}
	return message
}

// digest runs bytes through everything that reads the kernel's or the network's.
func digest(t *testing.T, message []byte) {
	_, _ = visitBatch(message, 0, nil)
	parseSegment(message)
	var f flow
	if f.parse(message) != nil {
		return
	}
	if !f.orig.valid() || !f.reply.valid() {
		t.Fatalf("accepted %x without addresses", message)
	}
	j, now := newJudge(time.Minute), time.Now()
	if v := j.verdict(&f, now, true); v.start > now.UnixNano() {
		t.Fatalf("%x starts in the future", message)
	}
}

func TestParseProperties(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var got flow
	for range 3000 {
		f := randomFlow(r)
		message := encode(f, r)
		if err := got.parse(message); err != nil || got != f {
			t.Fatalf("got %+v, %v; want %+v", got, err, f)
		}
		if got.parse(message[:len(message)-4]) == nil && got != f {
			t.Fatalf("accepted a message that was cut short: %x", message)
		}
		message[r.IntN(len(message))] = byte(r.Uint32())
		digest(t, message)
		digest(t, message[:r.IntN(len(message))])
	}
}

func FuzzParse(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 8 {
		f.Add(encode(randomFlow(r), r))
	}
	f.Add(segment{tuple: tuple{at(ipv6.node, 1), at(ipv6.client, 2)}}.packet())
	f.Fuzz(digest)
}
