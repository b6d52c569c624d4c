package disconnect

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
)

type path struct {
	name  string
	to    netip.AddrPort
	watch conntrack.Watch
}

func paths(n *testnet.Network) []path {
	return []path{
		{"masqueraded", at(n.Node, testnet.ClusterPort), front(testnet.ClusterPort)},
		{"local", at(n.Node, testnet.LocalPort), front(testnet.LocalPort)},
		{"virtual address", at(n.VIP, testnet.VIPPort), conntrack.Watch{Entrance: conntrack.Entrance{Addr: n.VIP, Port: testnet.VIPPort}}},
		{"host", at(n.Node, testnet.HostPort), front(testnet.HostPort)},
		{"direct", at(n.Pod, testnet.PodPort), back(n.Pod)},
	}
}

func TestSilentEndsSeeTheirReset(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		n.Listen(n.NodeNS, 22)
		bystander := n.Connect(at(n.Node, 22)).Exchange()
		for _, loose := range []string{"1", "0"} {
			testnet.SetSysctl(t, "netfilter/nf_conntrack_tcp_loose", loose)
			for _, p := range paths(n) {
				t.Log(p.name, "loose", loose)
				m, c := conntrack.NewMeter(time.Minute), n.Connect(p.to).Exchange()
				wantClosed(t, m, p.watch, FlowsInLull, Closed{})
				testnet.WantSilence(t, c.Client)
				wantClosed(t, m, p.watch, AllFlows, Closed{Busy: 1})
				testnet.WantReset(t, "client", c.Client)
				testnet.WantReset(t, "server", c.Server)
				if s := read(t, m, p.watch, back(n.Pod)); s[0].InUse+s[0].Idle+s[1].InUse+s[1].Idle != 0 {
					t.Errorf("still open: %+v", s)
				}
			}
		}
		bystander.Exchange()
	})
}

func TestStreamsDoNotLiveOn(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		for _, p := range paths(n) {
			for _, direction := range []string{"down", "up", "both"} {
				c := n.Connect(p.to).Exchange()
				if direction != "up" {
					go pour(c.Server)
				}
				if direction != "down" {
					go pour(c.Client)
				}
				go func() { _, _ = io.Copy(io.Discard, c.Server) }()
				ended := make(chan error)
				must(t, c.Client.SetReadDeadline(time.Now().Add(testnet.Patience)))
				go func() {
					_, err := io.Copy(io.Discard, c.Client)
					ended <- err
				}()
				time.Sleep(20 * time.Millisecond)
				closed, err := Closer{conntrack.NewMeter(time.Minute)}.Close(t.Context(), []Target{{Watch: p.watch}}, AllFlows)
				if end := <-ended; errors.Is(end, os.ErrDeadlineExceeded) || closed.Busy == 0 || err != nil {
					t.Errorf("%s, %s: closed %+v, %v; the client got %v", p.name, direction, closed, err, end)
				}
				c.Finish()
			}
		}
	})
}

func pour(c net.Conn) {
	for chunk := make([]byte, 4096); ; time.Sleep(50 * time.Microsecond) {
		if _, err := c.Write(chunk); err != nil {
			return
		}
	}
}

func TestResetPassesAFirewallThatChecksSequenceNumbers(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	n.In(n.ClientNS, func() { n.Rules(nftables.ChainTypeFilter, nftables.ChainHookInput, testnet.DropInvalid) })
	for _, p := range paths(n) {
		t.Log(p.name)
		c := n.Connect(p.to).Exchange()
		wantClosed(t, conntrack.NewMeter(time.Minute), p.watch, AllFlows, Closed{Busy: 1})
		testnet.WantReset(t, "client", c.Client)
	}
}

func TestFlowsToAGonePodAreClosed(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	var connections []testnet.Connection
	for range 50 {
		connections = append(connections, n.Connect(at(n.Node, testnet.LocalPort)).Exchange(), n.Connect(at(n.Pod, testnet.PodPort)).Exchange())
	}
	must(t, netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "pod"}}))
	m := conntrack.NewMeter(time.Minute)
	m.SetGone([]netip.Addr{n.Pod})
	wantClosed(t, m, back(n.Pod), IdleFlows, Closed{Idle: len(connections)})
	for _, c := range connections {
		testnet.WantReset(t, "client", c.Client)
	}
}

func TestOnlyAnsweredFlowsAreInALull(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := conntrack.NewMeter(time.Minute), front(testnet.ClusterPort)
		open := func() testnet.Connection { return n.Connect(at(n.Node, testnet.ClusterPort)).Exchange() }
		step := func() {
			time.Sleep(delayedACKs)
			read(t, m, w)
		}
		slow, waiting, quickThenSlow, stream, late := open(), open(), open(), open(), open()
		step()
		slow.Ask()
		stream.Ask()
		late.Ask()
		step()
		slow.Answer()
		stream.Answer()
		late.Answer()
		step()
		waiting.Ask()
		quickThenSlow.Exchange().Ask()
		stream.Answer()
		step()
		step()
		late.Ask()

		wantClosed(t, m, w, IdleFlows, Closed{})
		wantClosed(t, m, w, FlowsInLull, Closed{Lull: 1})
		testnet.WantReset(t, "client", slow.Client)
		for _, c := range []testnet.Connection{waiting, quickThenSlow, stream, late} {
			c.Answer()
		}
	})
}

func TestQuickExchangeBetweenReadingsEndsInALull(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, w := conntrack.NewMeter(time.Minute), front(testnet.ClusterPort)
	c := n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	time.Sleep(delayedACKs)
	read(t, m, w)
	// A server that stalls acknowledges by itself, which hides the order. Then try again.
	for range 10 {
		c.Exchange()
		read(t, m, w)
		time.Sleep(delayedACKs)
		closed, err := Closer{m}.Close(t.Context(), []Target{{Watch: w}}, FlowsInLull)
		must(t, err)
		if closed.Lull == 1 {
			testnet.WantReset(t, "client", c.Client)
			return
		}
		read(t, m, w)
	}
	t.Error("no lull was found")
}

func TestAFlowThatHasMovedSinceTheScanIsNotInALull(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	c := n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	time.Sleep(delayedACKs)
	scanned := scanFor(t, at(n.Node, testnet.ClusterPort))
	var e resetter
	defer e.release()
	for _, want := range []bool{true, false} {
		if still, err := e.unchanged(t.Context(), &scanned); still != want || err != nil {
			t.Errorf("got %t, %v; want %t", still, err, want)
		}
		c.Ask()
	}
}

func TestStaleEntryDoesNotCostTheListener(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	insertFlow(t, conntrack.TCP, at(n.Client, 40000), at(n.Node, testnet.HostPort))
	m := conntrack.NewMeter(time.Minute)
	m.SetGone([]netip.Addr{n.Node})
	wantClosed(t, m, front(testnet.HostPort), IdleFlows, Closed{Idle: 1})
	n.Connect(at(n.Node, testnet.HostPort)).Exchange()
}

func TestAFlowThatWasPickedUpBackwardsIsReset(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	c := n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	time.Sleep(delayedACKs)
	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	c.Answer()
	w := back(n.Pod)
	w.ListenPorts = []uint16{testnet.PodPort}
	wantClosed(t, conntrack.NewMeter(time.Minute), w, AllFlows, Closed{Busy: 1})
	testnet.WantReset(t, "client", c.Client)
}

func TestUDPFlowsLoseTheirEntries(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		n.ExchangeDatagrams(1, 2)
		m, w := conntrack.NewMeter(time.Minute), front(testnet.ClusterPort)
		for began := time.Now(); read(t, m, w)[0].Idle == 0 && time.Since(began) < testnet.Patience; {
			time.Sleep(100 * time.Millisecond)
		}
		wantClosed(t, m, w, FlowsInLull, Closed{Idle: 1})
		wantClosed(t, m, w, AllFlows, Closed{Busy: 1})
		wantOpen(t, m, w, 0, 0)
	})
}

func TestSCTPFlowsLoseTheirEntries(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	insertFlow(t, conntrack.SCTP, at(n.Client, 40000), at(n.Node, 3868))
	m, w := conntrack.NewMeter(time.Minute), front(3868)
	wantClosed(t, m, w, IdleFlows, Closed{})
	wantOpen(t, m, w, 1, 0)
	wantClosed(t, m, w, AllFlows, Closed{Busy: 1})
	wantOpen(t, m, w, 0, 0)
}
