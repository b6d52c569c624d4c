package conntrack

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func randomFlow(r *rand.Rand) Flow {
	size := []int{4, 16}[r.IntN(2)]
	end := func() netip.AddrPort {
		b := make([]byte, size)
		for i := range b {
			b[i] = byte(r.Uint32())
		}
		a, _ := netip.AddrFromSlice(b)
		return at(a, uint16(r.Uint32()))
	}
	f := Flow{
		Orig: Tuple{end(), end()}, Reply: Tuple{end(), end()}, Protocol: []Protocol{TCP, UDP, SCTP}[r.IntN(3)],
		ID: r.Uint32(), status: r.Uint32(), zone: uint16(r.Uint32()), start: r.Int64(),
	}
	if f.HasCounters = r.IntN(2) == 0; f.HasCounters {
		f.Sent, f.Received = Counter{r.Uint64(), r.Uint64()}, Counter{r.Uint64(), r.Uint64()}
	}
	if f.hasTimeout = r.IntN(2) == 0; f.hasTimeout {
		f.timeout = r.Uint32()
	}
	if f.Protocol != UDP {
		f.state = uint8(r.IntN(10))
	}
	if f.Protocol == TCP {
		f.TCPFlags = uint8(r.Uint32())
	}
	return f
}

// encode writes the attributes in random order, with an unknown one among them.
func encode(f Flow, r *rand.Rand) []byte {
	pair := func(kind int, first, second uint64) *nl.RtAttr {
		a := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
		a.AddRtAttr(1, nl.BEUint64Attr(first))
		a.AddRtAttr(2, nl.BEUint64Attr(second))
		return a
	}
	info := nl.NewRtAttr(nl.CTA_PROTOINFO|unix.NLA_F_NESTED, nil)
	fields := info.AddRtAttr(map[Protocol]int{TCP: 1, UDP: 9, SCTP: 3}[f.Protocol], nil)
	fields.AddRtAttr(1, []byte{f.state})
	fields.AddRtAttr(4, []byte{f.TCPFlags, 0})
	attributes := []*nl.RtAttr{
		f.Orig.attribute(1, f.Protocol), f.Reply.attribute(2, f.Protocol), info, pair(20, uint64(f.start), 1),
		nl.NewRtAttr(3, nl.BEUint32Attr(f.status)), nl.NewRtAttr(12, nl.BEUint32Attr(f.ID)),
		nl.NewRtAttr(18, nl.BEUint16Attr(f.zone)), nl.NewRtAttr(99, make([]byte, r.IntN(9))),
	}
	if f.HasCounters {
		attributes = append(attributes, pair(9, f.Sent.Packets, f.Sent.Bytes), pair(10, f.Received.Packets, f.Received.Bytes))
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

// digest runs bytes through everything that reads the kernel's.
func digest(t *testing.T, message []byte) {
	_, _ = visitBatch(message, 0, nil)
	var f Flow
	if f.parse(message) != nil {
		return
	}
	if !f.Orig.valid() || !f.Reply.valid() {
		t.Fatalf("accepted %x without addresses", message)
	}
	j, now := newJudge(time.Minute), time.Now()
	if v := j.verdict(&f, now, true); v.start > now.UnixNano() {
		t.Fatalf("%x starts in the future", message)
	}
}

func TestParseProperties(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var got Flow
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
	f.Fuzz(digest)
}
