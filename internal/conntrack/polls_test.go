package conntrack

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

func TestLateArrivalsAreCountedOnceAndNamed(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := NewMeter(time.Minute), front(clusterPort)
	w.SettledAt = time.Now()
	request := func() { n.connect(at(n.node, clusterPort)).exchange().finish() }
	request()
	n.connect(at(n.node, clusterPort)).finish()
	if s := want(t, m, w, counts{0, 0, 1}); s.Late != 1 || !s.LastSteady.IsZero() {
		t.Errorf("got %+v, want one that may be a poll", s)
	}
	request()
	n.connect(at(n.node, clusterPort)).exchange()
	read(t, m, w)
	if s := want(t, m, w, counts{1, 0, 3}); s.Late != 3 || s.SteadyFrom != n.client || s.LastSteady != s.LastArrival {
		t.Errorf("got %+v, want three from %v", s, n.client)
	}
}

func TestIgnoredSourcesAreNeitherCountedNorClosed(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		c := n.connect(at(n.node, hostPort)).exchange()
		m, w := NewMeter(time.Minute), front(hostPort)
		want(t, m, w, counts{1, 0, 1})
		w.Insiders = new(Networks)
		w.Insiders.Add(netip.PrefixFrom(n.client, n.client.BitLen()-8))
		want(t, m, w, counts{})
		wantClosed(t, m, w, AllFlows, Closed{})
		w.Insiders, w.IgnoreFrom = nil, []netip.Addr{n.client}
		want(t, m, w, counts{})
		w.IgnoreFrom = []netip.Addr{n.pod}
		want(t, m, w, counts{1, 0, 1})
		c.exchange()
	})
}

func TestAMetricsPortCountsOnlyWhenItIsBusy(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := NewMeter(time.Minute), back(n.pod)
	w.ScrapePorts = []uint16{podPort}
	kept := n.connect(at(n.pod, podPort)).exchange()
	read(t, m, w)
	want(t, m, w, counts{})
	for began := time.Now(); time.Since(began) < pollTakes+2*time.Second; time.Sleep(time.Second) {
		kept.exchange()
		read(t, m, w)
	}
	want(t, m, w, counts{})
	for began := time.Now(); time.Since(began) < pollTakes+2*time.Second; time.Sleep(200 * time.Millisecond) {
		kept.exchange()
		read(t, m, w)
	}
	want(t, m, w, counts{1, 0, 1})
	for range 3 {
		n.connect(at(n.pod, podPort)).exchange().finish()
	}
	await(t, m, w, counts{1, 0, 4})
}

func TestASidePortIsProtectedUntilTheSettleTime(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := NewMeter(time.Minute), back(n.pod)
	w.SidePorts, w.SettledAt = []uint16{podPort}, time.Now().Add(time.Hour)
	n.connect(at(n.pod, podPort)).exchange()
	n.connect(at(n.pod, podPort)).ask()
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
				all.add(source, podPort, int64(time.Hour+time.Duration(i%5)*c.gap)+int64(i))
			}
		}
		if start, _ := all.steady(pollGap); (start != 0) != c.steady {
			t.Errorf("%s: want steady %t", name, c.steady)
		}
	}
}

// A scrape over HTTP/2 often ends with the client's window update, which looks like a next request.
func TestAScrapeThatEndsWithTheClientsFrameHoldsNothing(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := n.localMeter(time.Minute), back(n.pod)
	w.ScrapePorts = []uint16{podPort}
	c := n.connect(at(n.pod, podPort)).exchange()
	c.send(c.client, c.server, 35)
	follow(t, m, w, ongoingAfter+2*time.Second)
	want(t, m, w, counts{})
}

func TestACheckersFlowsCountUntilTheSettleTime(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := NewMeter(time.Minute), front(clusterPort)
	n.connect(at(n.node, clusterPort)).ask()
	w.Checkers, w.SettledAt = []netip.Addr{n.client}, time.Now()
	for range 3 {
		n.connect(at(n.node, clusterPort)).exchange().finish()
	}
	if s := want(t, m, w, counts{1, 0, 1}); s.Late != 0 {
		t.Errorf("got %+v, want the checks left out", s)
	}
}
