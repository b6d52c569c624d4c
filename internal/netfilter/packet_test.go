package netfilter

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

func randomPacket(random *rand.Rand) Packet {
	bytesOf := func(size int) []byte {
		b := make([]byte, size)
		for i := range b {
			b[i] = byte(random.Uint32())
		}
		return b
	}
	size := []int{4, 16}[random.IntN(2)]
	end := func() netip.AddrPort {
		addr, _ := netip.AddrFromSlice(bytesOf(size))
		return netip.AddrPortFrom(addr, uint16(random.Uint32()))
	}
	return NewPacket(conntrack.Tuple{Src: end(), Dst: end()}, random.Uint32(), random.Uint32(), uint8(random.Uint32()), bytesOf(random.IntN(1500)))
}

func same(a, b Packet) bool {
	return a.Tuple == b.Tuple && a.Seq == b.Seq && a.Ack == b.Ack && a.Flags == b.Flags && bytes.Equal(a.Data(), b.Data())
}

func TestASealedPacketParsesUnlessItIsDamagedOrCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := randomPacket(random)
		sealed := bytes.Clone(want.Seal())
		if got, ok := ParsePacket(sealed); !ok || !same(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if _, ok := ParsePacket(sealed[:random.IntN(len(sealed))]); ok {
			t.Fatalf("a part of %+v was taken for a packet", want)
		}
		sealed[want.tcpAt+random.IntN(len(sealed)-want.tcpAt)] ^= 1 << random.IntN(8)
		if _, ok := ParsePacket(sealed); ok {
			t.Fatalf("damage to %+v went unnoticed, so an edit would hide it", want)
		}
	}
}

func TestSACKBlocksAreFoundAmongTheOptions(t *testing.T) {
	const stamps, sack = "\x01\x01\x08\x0a\x05\x05\x05\x05\x05\x05\x05\x05", "\x01\x01\x05\x0a12345678"
	for options, want := range map[string]bool{"": false, stamps: false, sack: true, stamps + sack: true, "\x00\x05\x02\x00": false, "\x08\xff\x05\x02": false} {
		p := randomPacket(rand.New(rand.NewPCG(1, 2)))
		p.SetData([]byte(options))
		p.bytes[p.tcpAt+12] = byte((TCPHeader + len(options)) / 4 << 4)
		if got, ok := ParsePacket(p.Seal()); !ok || got.HasSACK != want || len(got.Data()) != 0 {
			t.Errorf("%q: got %+v, want SACK to be %v", options, got, want)
		}
	}
}

func FuzzParsePacket(f *testing.F) {
	for seed := range uint64(4) {
		p := randomPacket(rand.New(rand.NewPCG(seed, 0)))
		f.Add(p.Seal())
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		ParseDialledKey(b)
		p, _ := ParsePacket(bytes.Clone(b))
		if p.bytes == nil {
			return
		}
		if again, ok := ParsePacket(bytes.Clone(p.Seal())); !ok || !same(again, p) {
			t.Errorf("%+v does not survive being sealed and parsed", p)
		}
	})
}
