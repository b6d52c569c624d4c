package conntrack

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func TestLateArrivalsAreCountedOnceAndNamed(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := NewMeter(time.Minute), front(testnet.ClusterPort)
	w.SettledAt = time.Now()
	request := func() { n.Connect(at(n.Node, testnet.ClusterPort)).Exchange().Finish() }
	request()
	n.Connect(at(n.Node, testnet.ClusterPort)).Finish()
	if s := want(t, m, w, counts{0, 0, 1}); s.Late != 1 || !s.LastSteady.IsZero() {
		t.Errorf("got %+v, want one that may be a poll", s)
	}
	request()
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	read(t, m, w)
	if s := want(t, m, w, counts{1, 0, 3}); s.Late != 3 || s.SteadyFrom != n.Client || s.LastSteady != s.LastArrival {
		t.Errorf("got %+v, want three from %v", s, n.Client)
	}
}

func TestIgnoredSourcesAreNeitherCountedNorWalked(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		c := n.Connect(at(n.Node, testnet.HostPort)).Exchange()
		m, w := NewMeter(time.Minute), front(testnet.HostPort)
		want(t, m, w, counts{1, 0, 1})
		w.Insiders = new(Networks)
		w.Insiders.Add(netip.PrefixFrom(n.Client, n.Client.BitLen()-8))
		want(t, m, w, counts{})
		wantWalked(t, m, w)
		w.Insiders, w.IgnoreFrom = nil, []netip.Addr{n.Client}
		want(t, m, w, counts{})
		w.IgnoreFrom = []netip.Addr{n.Pod}
		want(t, m, w, counts{1, 0, 1})
		c.Exchange()
	})
}

func TestAMetricsPortCountsOnlyWhenItIsBusy(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := NewMeter(time.Minute), back(n.Pod)
	w.ScrapePorts = []uint16{testnet.PodPort}
	kept := n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	read(t, m, w)
	want(t, m, w, counts{})
	for began := time.Now(); time.Since(began) < pollTakes+2*time.Second; time.Sleep(time.Second) {
		kept.Exchange()
		read(t, m, w)
	}
	want(t, m, w, counts{})
	for began := time.Now(); time.Since(began) < pollTakes+2*time.Second; time.Sleep(200 * time.Millisecond) {
		kept.Exchange()
		read(t, m, w)
	}
	want(t, m, w, counts{1, 0, 1})
	for range 3 {
		n.Connect(at(n.Pod, testnet.PodPort)).Exchange().Finish()
	}
	await(t, m, w, counts{1, 0, 4})
}

func TestASidePortIsProtectedUntilTheSettleTime(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := NewMeter(time.Minute), back(n.Pod)
	w.SidePorts, w.SettledAt = []uint16{testnet.PodPort}, time.Now().Add(time.Hour)
	n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	n.Connect(at(n.Pod, testnet.PodPort)).Ask()
	want(t, m, w, counts{2, 0, 2})
	w.SettledAt = time.Now()
	want(t, m, w, counts{1, 1, 2})
}

func TestWhatIsASparsePoll(t *testing.T) {
	for name, c := range map[string]struct {
		sources, atOnce int
		gap             time.Duration
		steady          bool
	}{
		"two servers every 10 s": {2, 1, 10 * time.Second, false},
		"two jobs every 30 s":    {1, 2, 30 * time.Second, false},
		"a request every 5 s":    {1, 1, 5 * time.Second, true},
		"rare bursts":            {1, 10, time.Minute, true},
		"many rare clients":      {50, 1, time.Minute, true},
	} {
		var all callers
		r := rand.New(rand.NewPCG(11, 12))
		for range 2 { // readings
			for _, i := range r.Perm(5 * c.sources * c.atOnce) {
				source := netip.AddrFrom4([4]byte{192, 0, 2, byte(i / 5 % c.sources)})
				all.add(source, testnet.PodPort, int64(time.Hour+time.Duration(i%5)*c.gap)+int64(i))
			}
		}
		if start, _ := all.steady(pollGap); (start != 0) != c.steady {
			t.Errorf("%s: want steady %t", name, c.steady)
		}
	}
}

// A scrape over HTTP/2 often ends with the client's window update, which looks like a next request.
func TestAScrapeThatEndsWithTheClientsFrameHoldsNothing(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := localMeter(n, time.Minute), back(n.Pod)
	w.ScrapePorts = []uint16{testnet.PodPort}
	c := n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	c.Send(c.Client, c.Server, 35)
	follow(t, m, w, ongoingAfter+2*time.Second)
	want(t, m, w, counts{})
}

func TestACheckersFlowsCountUntilTheSettleTime(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := NewMeter(time.Minute), front(testnet.ClusterPort)
	n.Connect(at(n.Node, testnet.ClusterPort)).Ask()
	w.Checkers, w.SettledAt = []netip.Addr{n.Client}, time.Now()
	for range 3 {
		n.Connect(at(n.Node, testnet.ClusterPort)).Exchange().Finish()
	}
	if s := want(t, m, w, counts{1, 0, 1}); s.Late != 0 {
		t.Errorf("got %+v, want the checks left out", s)
	}
}

func TestAClientThatBypassesThePodsFrontsIsNoticed(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := NewMeter(time.Minute), back(n.Pod)
		w.Fronts = []Entrance{{Port: testnet.LocalPort}, {Addr: n.VIP, Port: testnet.VIPPort}}
		n.Connect(at(n.Node, testnet.LocalPort)).Exchange()
		n.Connect(at(n.VIP, testnet.VIPPort)).Exchange()
		if want(t, m, w, counts{2, 0, 2}).Bypassed {
			t.Error("the clients of the fronts have bypassed them")
		}
		n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
		if !want(t, m, w, counts{3, 0, 3}).Bypassed {
			t.Error("the client of the pod's own address has not")
		}
	})
}
