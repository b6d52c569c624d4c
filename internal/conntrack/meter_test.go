package conntrack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestFlowsCountForTheirEntrances(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		n.Listen(n.ClientNS, 443)
		n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
		n.Connect(at(n.Node, testnet.LocalPort)).Exchange().Finish()
		n.Connect(at(n.VIP, testnet.VIPPort)).Exchange()
		n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
		n.Connect(at(n.Node, testnet.HostPort)).Exchange()
		outgoing := n.ConnectFrom(n.PodNS, at(n.Client, 443)).Exchange()
		// A Service address that IPVS has bound is no address of the machine.
		must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: ipvsDevice}, PeerName: "unused"}))
		n.Raise(ipvsDevice, n.VIP)

		pod := back(n.Pod)
		pod.ListenPorts = []uint16{testnet.PodPort, outgoing.Client.LocalAddr().(*net.TCPAddr).AddrPort().Port()}
		cases := []struct {
			Watch
			want counts
		}{
			{front(testnet.ClusterPort), counts{1, 0, 1}},
			{front(testnet.ClusterPort), counts{1, 0, 1}},
			{front(testnet.LocalPort), counts{0, 0, 1}},
			{front(testnet.HostPort), counts{1, 0, 1}},
			{front(testnet.VIPPort), counts{}},
			{front(443), counts{}},
			{front(testnet.PodPort), counts{}},
			{Watch{Entrance: Entrance{Addr: n.VIP, Port: testnet.VIPPort, Protocol: TCP}}, counts{1, 0, 1}},
			{Watch{Entrance: Entrance{Port: testnet.ClusterPort, Protocol: UDP}}, counts{}},
			{Watch{Entrance: Entrance{Side: Translated}}, counts{1, 0, 2}},
			{pod, counts{3, 0, 4}},
		}
		var watches []Watch
		for _, c := range cases {
			watches = append(watches, c.Watch)
		}
		m := NewMeter(time.Minute)
		for range 2 {
			for i, s := range read(t, m, watches...) {
				if countsOf(s) != cases[i].want {
					t.Errorf("%+v: got %+v, want %+v", cases[i].Entrance, countsOf(s), cases[i].want)
				}
			}
		}
		m.SetGone([]netip.Addr{n.Pod})
		want(t, m, pod, counts{0, 3, 4})
	})
}

func TestHealthChecksAreNotTraffic(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		to, m := at(n.Node, testnet.ClusterPort), NewMeter(time.Minute)
		for _, timestamps := range []string{"1", "0"} {
			n.In(n.PodNS, func() { testnet.SetSysctl(t, "ipv4/tcp_timestamps", timestamps) })
			n.Connect(to).Finish()
			n.Connect(to).Abort()
			halfway := n.Connect(to)
			halfway.Client.Close()
		}
		if _, err := n.Dial(n.ClientNS, "tcp", at(n.Node, 1), testnet.Patience); !errors.Is(err, unix.ECONNREFUSED) {
			t.Fatalf("got %v, want a refusal", err)
		}
		// One check goes unanswered, and repeats its SYN.
		var remove func()
		n.In(n.PodNS, func() {
			remove = n.Rules(nftables.ChainTypeFilter, nftables.ChainHookInput, testnet.ToPort(testnet.PodPort, testnet.Drop))
		})
		if _, err := n.Dial(n.ClientNS, "tcp", to, 1200*time.Millisecond); err == nil {
			t.Fatal("the pod answered")
		}
		n.In(n.PodNS, remove)
		// Among so many, one that is still open is taken for a check too.
		n.Connect(to)
		for _, s := range read(t, m, front(testnet.ClusterPort), front(1)) {
			if s.Idle, s.Checks = 0, 0; s != (Summary{}) {
				t.Errorf("got %+v, want nothing", s)
			}
		}
		n.Connect(to).Exchange().Abort()
		if s := read(t, m, front(testnet.ClusterPort))[0]; s.Arrivals != 1 || s.UsualGap != 2*time.Minute {
			t.Errorf("got %+v, want one arrival", s)
		}
	})
}

func TestKeepAliveProbesDoNotKeepAFlowInUse(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := NewMeter(2500*time.Millisecond), front(testnet.ClusterPort)
		c := n.Connect(at(n.Node, testnet.ClusterPort))
		must(t, c.Client.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second}))
		want(t, m, w, counts{1, 0, 0})
		await(t, m, w, counts{0, 1, 0})
		c.Exchange()
		first := want(t, m, w, counts{1, 0, 1})
		read(t, m) // a reading without the watch forgets nothing
		if s := await(t, m, w, counts{0, 1, 1}); s.LastPayload.Sub(first.LastPayload) > 2*tick {
			t.Errorf("LastPayload moved from %v to %v", first.LastPayload, s.LastPayload)
		}
		read(t, m)
		want(t, m, w, counts{0, 1, 1})
		testnet.Pass(t, c.Server, c.Client, "x")
		want(t, m, w, counts{1, 0, 1})
	})
}

func TestFirstSightIsAgedByTheTimer(t *testing.T) {
	for _, accounting := range []string{"1", "0"} {
		t.Run("accounting="+accounting, func(t *testing.T) {
			n := testnet.New(t, testnet.IPv4)
			testnet.SetSysctl(t, "netfilter/nf_conntrack_acct", accounting)
			testnet.SetSysctl(t, "netfilter/nf_conntrack_timestamp", accounting)
			n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
			must(t, n.Connect(at(n.Node, testnet.ClusterPort)).Ask().Client.CloseWrite())
			stuck := n.Connect(at(n.Node, testnet.LocalPort)).Exchange()
			time.Sleep(3200 * time.Millisecond)
			// Unacknowledged data puts the entry on the short timer.
			n.In(n.PodNS, func() {
				n.Rules(nftables.ChainTypeFilter, nftables.ChainHookInput, testnet.ToPort(testnet.PodPort, testnet.Drop))
			})
			_, err := stuck.Client.Write([]byte("GET /"))
			must(t, err)
			s := read(t, NewMeter(2*time.Second), front(testnet.ClusterPort), front(testnet.LocalPort))
			if s[0].InUse != 0 || s[0].Idle != 2 || s[1].InUse != 1 {
				t.Errorf("got %+v, want two idle flows, and one in use", s)
			}
		})
	}
}

func TestProbesAreNoTrafficButAClientOnTheNodeIs(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := NewMeter(time.Minute), back(n.Pod)
	w.ProbePorts = []uint16{testnet.PodPort}
	n.ConnectFrom(n.NodeNS, at(n.Pod, testnet.PodPort)).Exchange().Finish()
	slow := n.ConnectFrom(n.NodeNS, at(n.Pod, testnet.PodPort)).Ask()
	await(t, m, w, counts{1, 0, 0})
	slow.Finish()
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange().Finish()
	before := want(t, m, w, counts{0, 0, 1})

	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	if s := want(t, m, w, counts{0, 0, 1}); s.LastArrival != before.LastArrival || s.UsualGap != before.UsualGap {
		t.Errorf("got %+v once the table forgot, want %+v", s, before)
	}
	for range 2 * mostProbes {
		n.ConnectFrom(n.NodeNS, at(n.Pod, testnet.PodPort)).Exchange().Finish()
	}
	read(t, m, w)
	if s := read(t, m, w)[0]; s.Arrivals < 2*mostProbes {
		t.Errorf("got %+v, want the node's own requests", s)
	}
}

func TestFlowPickedUpBackwards(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	pod, host := n.Connect(at(n.Pod, testnet.PodPort)).Exchange(), n.Connect(at(n.Node, testnet.HostPort)).Exchange()
	time.Sleep(lullAfter) // for delayed ACKs
	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	pod.Answer()
	host.Answer()
	m, w := NewMeter(time.Minute), back(n.Pod)
	want(t, m, w, counts{})
	w.ListenPorts = []uint16{testnet.PodPort}
	want(t, m, w, counts{1, 0, 0})
	want(t, m, front(testnet.HostPort), counts{1, 0, 0})
	wantWalked(t, m, w, Busy)
}

func TestUDP(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		n.ExchangeDatagrams(1, 2)
		m, w := NewMeter(time.Minute), front(testnet.ClusterPort)
		want(t, m, w, counts{2, 0, 2})
		await(t, m, w, counts{1, 1, 2})
		wantWalked(t, m, w, Idle, Busy)
	})
}

func TestFailedReadingIsAnError(t *testing.T) {
	testnet.EnterNamespace(t)
	m := NewMeter(time.Minute)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Read(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	// Capabilities belong to the thread, which ends with this test.
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	if _, err := m.Read(t.Context(), nil); !errors.Is(err, ErrNotPermitted) {
		t.Errorf("got %v, want %v", err, ErrNotPermitted)
	}
}
