package disconnect

import (
	"testing"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

func FuzzParseSegment(f *testing.F) {
	for _, a := range []testnet.Addresses{testnet.IPv4, testnet.IPv6} {
		want := segment{Tuple: conntrack.Tuple{Src: at(a.Node, 1), Dst: at(a.Client, 2)}, seq: 3, ack: 4, flags: flagACK}
		packet := want.packet()
		if got := parseSegment(packet); got != want {
			f.Errorf("got %+v, want %+v", got, want)
		}
		for size := range len(packet) + 1 {
			f.Add(packet[:size])
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if s := parseSegment(packet); s != (segment{}) && parseSegment(s.packet()) != s {
			t.Errorf("%+v does not survive being written and parsed", s)
		}
	})
}
