package conntrack

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"
)

var at = netip.AddrPortFrom

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func front(port uint16) Watch { return Watch{Entrance: Entrance{Side: Front, Port: port}} }
func back(a netip.Addr) Watch { return Watch{Entrance: Entrance{Side: Back, Addr: a}} }

func read(t testing.TB, m *Meter, watches ...Watch) []Summary {
	t.Helper()
	r, err := m.Read(t.Context(), watches)
	must(t, err)
	return r.Summaries
}

type counts struct{ inUse, idle, arrivals int }

func countsOf(s Summary) counts { return counts{s.InUse, s.Idle, s.Arrivals} }

func want(t *testing.T, m *Meter, w Watch, c counts) Summary {
	t.Helper()
	s := read(t, m, w)[0]
	if countsOf(s) != c {
		t.Fatalf("%+v: got %+v, want %+v", w.Entrance, countsOf(s), c)
	}
	return s
}

func await(t *testing.T, m *Meter, w Watch, c counts) Summary {
	t.Helper()
	for began := time.Now(); time.Since(began) < testnet.Patience; time.Sleep(100 * time.Millisecond) {
		if s := read(t, m, w)[0]; countsOf(s) == c {
			return s
		}
	}
	return want(t, m, w, c)
}

func wantWalked(t *testing.T, m *Meter, w Watch, want ...Activity) {
	t.Helper()
	var got []Activity
	must(t, m.Walk(t.Context(), []Watch{w}, func(f OpenFlow) error {
		got = append(got, f.Activity)
		return nil
	}))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("found flows with the activities %v, want %v", got, want)
	}
}
