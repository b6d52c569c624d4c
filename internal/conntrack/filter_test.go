package conntrack

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func TestFilteredReadingsEqualWholeOnes(t *testing.T) {
	testnet.EnterNamespace(t)
	must(t, EnableAccounting())
	random := rand.New(rand.NewPCG(1, 0))
	pools := [][]netip.Addr{{testnet.IPv4.Client, testnet.IPv4.VIP, testnet.IPv4.Pod}, {testnet.IPv6.Client, testnet.IPv6.VIP, testnet.IPv6.Pod}}
	place := func(pool []netip.Addr) netip.AddrPort { return at(pool[random.IntN(3)], uint16(1+random.IntN(6))) }
	protocol := func() Protocol { return []Protocol{TCP, UDP}[random.IntN(2)] }
	taken := map[Tuple]bool{}
	for range 400 {
		pool := pools[random.IntN(2)]
		orig := Tuple{place(pool), place(pool)}
		server := []netip.AddrPort{orig.Dst, place(pool)}[random.IntN(2)]
		if reply := (Tuple{server, orig.Src}); !taken[orig] && !taken[reply] && orig != reply {
			taken[orig], taken[reply] = true, true
			insertFlow(t, protocol(), orig, server)
		}
	}

	filtered, found := 0, 0
	for range 200 {
		watches := make([]Watch, 1+random.IntN(3))
		for i := range watches {
			p := place(pools[random.IntN(2)])
			watches[i] = Watch{Entrance: Entrance{Side(random.IntN(2)), p.Addr(), p.Port(), protocol()}, ListenPorts: []uint16{1, 2}}
			if random.IntN(3) == 0 {
				watches[i].Port, watches[i].Protocol = 0, AnyProtocol
			}
		}
		whole, sifting := NewMeter(time.Minute), NewMeter(time.Minute)
		sifting.filterFrom = 0
		if filtersFor(watches) != nil {
			filtered++
		}
		tally := func(m *Meter) (open []int) {
			r, err := m.Read(t.Context(), watches)
			must(t, err)
			for _, s := range r.Summaries {
				open, found = append(open, s.InUse+s.Idle), found+s.InUse+s.Idle
			}
			return append(open, r.Total)
		}
		if want, got := tally(whole), tally(sifting); !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v: got %v, want %v", watches, got, want)
		}
		if sifting.filterFrom != 0 {
			testnet.Lacks(t, "a kernel that filters, 5.8 or later")
		}
	}
	if filtered < 100 || found < 1000 {
		t.Errorf("only %d readings were filtered, and %d flows found", filtered, found)
	}
}

func TestFilteredReadingOfANodePort(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := NewMeter(time.Minute), Watch{Entrance: Entrance{Port: testnet.ClusterPort, Protocol: TCP}}
		m.filterFrom = 0
		n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
		n.Connect(at(n.Node, testnet.LocalPort)).Exchange()
		if s := read(t, m, w)[0]; s.InUse != 1 || len(filtersFor([]Watch{w})) == 0 {
			t.Errorf("got %+v", s)
		}
	})
}
