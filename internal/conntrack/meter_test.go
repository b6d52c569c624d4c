package conntrack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestFlowsCountForTheirEntrances(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		n.listen(n.clientNS, 443)
		n.connect(at(n.node, clusterPort)).exchange()
		n.connect(at(n.node, localPort)).exchange().finish()
		n.connect(at(n.vip, vipPort)).exchange()
		n.connect(at(n.pod, podPort)).exchange()
		n.connect(at(n.node, hostPort)).exchange()
		outgoing := n.connectFrom(n.podNS, at(n.client, 443)).exchange()
		// A Service address that IPVS has bound is no address of the machine.
		must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: ipvsDevice}, PeerName: "unused"}))
		n.raise(ipvsDevice, n.vip)

		pod := back(n.pod)
		pod.ListenPorts = []uint16{podPort, outgoing.client.LocalAddr().(*net.TCPAddr).AddrPort().Port()}
		cases := []struct {
			Watch
			want counts
		}{
			{front(clusterPort), counts{1, 0, 1}},
			{front(clusterPort), counts{1, 0, 1}},
			{front(localPort), counts{0, 0, 1}},
			{front(hostPort), counts{1, 0, 1}},
			{front(vipPort), counts{}},
			{front(443), counts{}},
			{front(podPort), counts{}},
			{Watch{Entrance: Entrance{Addr: n.vip, Port: vipPort, Protocol: TCP}}, counts{1, 0, 1}},
			{Watch{Entrance: Entrance{Port: clusterPort, Protocol: UDP}}, counts{}},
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
		m.SetGone([]netip.Addr{n.pod})
		want(t, m, pod, counts{0, 3, 4})
	})
}

func TestHealthChecksAreNotTraffic(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		to, m := at(n.node, clusterPort), NewMeter(time.Minute)
		for _, timestamps := range []string{"1", "0"} {
			n.in(n.podNS, func() { setSysctl(t, "ipv4/tcp_timestamps", timestamps) })
			n.connect(to).finish()
			n.connect(to).abort()
			halfway := n.connect(to)
			halfway.client.Close()
		}
		if _, err := n.dial(n.clientNS, "tcp", at(n.node, 1), patience); !errors.Is(err, unix.ECONNREFUSED) {
			t.Fatalf("got %v, want a refusal", err)
		}
		// One check goes unanswered, and repeats its SYN.
		var remove func()
		n.in(n.podNS, func() { remove = n.rules(nftables.ChainTypeFilter, nftables.ChainHookInput, toPort(podPort, drop)) })
		if _, err := n.dial(n.clientNS, "tcp", to, 1200*time.Millisecond); err == nil {
			t.Fatal("the pod answered")
		}
		n.in(n.podNS, remove)
		// Among so many, one that is still open is taken for a check too.
		n.connect(to)
		for _, s := range read(t, m, front(clusterPort), front(1)) {
			if s.Idle, s.Checks = 0, 0; s != (Summary{}) {
				t.Errorf("got %+v, want nothing", s)
			}
		}
		n.connect(to).exchange().abort()
		if s := read(t, m, front(clusterPort))[0]; s.Arrivals != 1 || s.UsualGap != 2*time.Minute {
			t.Errorf("got %+v, want one arrival", s)
		}
	})
}

func TestKeepAliveProbesDoNotKeepAFlowInUse(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		m, w := NewMeter(2500*time.Millisecond), front(clusterPort)
		c := n.connect(at(n.node, clusterPort))
		must(t, c.client.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second}))
		want(t, m, w, counts{1, 0, 0})
		await(t, m, w, counts{0, 1, 0})
		c.exchange()
		first := want(t, m, w, counts{1, 0, 1})
		read(t, m) // a reading without the watch forgets nothing
		if s := await(t, m, w, counts{0, 1, 1}); s.LastPayload.Sub(first.LastPayload) > 2*tick {
			t.Errorf("LastPayload moved from %v to %v", first.LastPayload, s.LastPayload)
		}
		read(t, m)
		want(t, m, w, counts{0, 1, 1})
		pass(t, c.server, c.client, "x")
		want(t, m, w, counts{1, 0, 1})
	})
}

func TestFirstSightIsAgedByTheTimer(t *testing.T) {
	for _, accounting := range []string{"1", "0"} {
		t.Run("accounting="+accounting, func(t *testing.T) {
			n := newNetwork(t, ipv4)
			setSysctl(t, "netfilter/nf_conntrack_acct", accounting)
			setSysctl(t, "netfilter/nf_conntrack_timestamp", accounting)
			n.connect(at(n.node, clusterPort)).exchange()
			must(t, n.connect(at(n.node, clusterPort)).ask().client.CloseWrite())
			stuck := n.connect(at(n.node, localPort)).exchange()
			time.Sleep(3200 * time.Millisecond)
			// Unacknowledged data puts the entry on the short timer.
			n.in(n.podNS, func() { n.rules(nftables.ChainTypeFilter, nftables.ChainHookInput, toPort(podPort, drop)) })
			_, err := stuck.client.Write([]byte("GET /"))
			must(t, err)
			s := read(t, NewMeter(2*time.Second), front(clusterPort), front(localPort))
			if s[0].InUse != 0 || s[0].Idle != 2 || s[1].InUse != 1 {
				t.Errorf("got %+v, want two idle flows, and one in use", s)
			}
		})
	}
}

func TestProbesAreNoTrafficButAClientOnTheNodeIs(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, w := NewMeter(time.Minute), back(n.pod)
	w.ProbePorts = []uint16{podPort}
	n.connectFrom(n.nodeNS, at(n.pod, podPort)).exchange().finish()
	slow := n.connectFrom(n.nodeNS, at(n.pod, podPort)).ask()
	await(t, m, w, counts{1, 0, 0})
	slow.finish()
	n.connect(at(n.node, clusterPort)).exchange().finish()
	before := want(t, m, w, counts{0, 0, 1})

	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	if s := want(t, m, w, counts{0, 0, 1}); s.LastArrival != before.LastArrival || s.UsualGap != before.UsualGap {
		t.Errorf("got %+v once the table forgot, want %+v", s, before)
	}
	for range 2 * mostProbes {
		n.connectFrom(n.nodeNS, at(n.pod, podPort)).exchange().finish()
	}
	read(t, m, w)
	if s := read(t, m, w)[0]; s.Arrivals < 2*mostProbes {
		t.Errorf("got %+v, want the node's own requests", s)
	}
}

func TestFlowPickedUpBackwards(t *testing.T) {
	n := newNetwork(t, ipv4)
	pod, host := n.connect(at(n.pod, podPort)).exchange(), n.connect(at(n.node, hostPort)).exchange()
	time.Sleep(lullAfter) // for delayed ACKs
	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	pod.answer()
	host.answer()
	m, w := NewMeter(time.Minute), back(n.pod)
	want(t, m, w, counts{})
	w.ListenPorts = []uint16{podPort}
	want(t, m, w, counts{1, 0, 0})
	want(t, m, front(hostPort), counts{1, 0, 0})
	wantClosed(t, m, w, AllFlows, Closed{Busy: 1})
	wantReset(t, "client", pod.client)
}

func TestUDP(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		var server *net.UDPConn
		var err error
		n.in(n.podNS, func() { server, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at(n.pod, podPort))) })
		must(t, err)
		defer server.Close()
		must(t, server.SetDeadline(time.Now().Add(patience)))
		// Four answered datagrams are still a lookup. The fifth makes it a conversation.
		for exchanges := 4; exchanges <= 5; exchanges++ {
			client, err := n.dial(n.clientNS, "udp", at(n.node, clusterPort), patience)
			must(t, err)
			for range exchanges {
				_, err = client.Write([]byte("question"))
				must(t, err)
				_, from, err := server.ReadFrom(nil)
				must(t, err)
				_, err = server.WriteTo([]byte("answer"), from)
				must(t, err)
			}
		}
		m, w := NewMeter(time.Minute), front(clusterPort)
		want(t, m, w, counts{2, 0, 2})
		await(t, m, w, counts{1, 1, 2})
		wantClosed(t, m, w, FlowsInLull, Closed{Idle: 1})
		wantClosed(t, m, w, AllFlows, Closed{Busy: 1})
		want(t, m, w, counts{0, 0, 2})
	})
}

func TestFailedReadingIsAnError(t *testing.T) {
	enterNamespace(t)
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
