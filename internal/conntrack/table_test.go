package conntrack

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// insertFlow adds an established flow to the current namespace's table.
func insertFlow(t testing.TB, protocol Protocol, orig Tuple, server netip.AddrPort) {
	family := map[bool]uint8{false: unix.AF_INET, true: unix.AF_INET6}[server.Addr().Is6()]
	request := tableRequest(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_ACK, family)
	request.AddData(orig.attribute(nl.CTA_TUPLE_ORIG, protocol))
	request.AddData(Tuple{server, orig.Src}.attribute(nl.CTA_TUPLE_REPLY, protocol))
	request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(432000)))
	if protocol == TCP {
		info := nl.NewRtAttr(nl.CTA_PROTOINFO|unix.NLA_F_NESTED, nil)
		info.AddRtAttr(nl.CTA_PROTOINFO_TCP|unix.NLA_F_NESTED, nil).AddRtAttr(nl.CTA_PROTOINFO_TCP_STATE, []byte{tcpEstablished})
		request.AddData(info)
	}
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	must(t, err)
}

// fill spreads flows over the given number of ports, and returns a watch for each port.
func fill(t testing.TB, flows, ports int) []Watch {
	must(t, EnableAccounting())
	for i := range flows {
		client := at(netip.AddrFrom4([4]byte{100, byte(i >> 16), byte(i >> 8), byte(i)}), 40000)
		insertFlow(t, TCP, Tuple{client, at(testnet.IPv4.VIP, uint16(1+i%ports))}, at(testnet.IPv4.Pod, testnet.PodPort))
	}
	watches := make([]Watch, ports)
	for i := range watches {
		watches[i].Entrance = Entrance{Addr: testnet.IPv4.VIP, Port: uint16(1 + i), Protocol: TCP}
	}
	return watches
}

func TestReadDoesNotAllocateForEachFlow(t *testing.T) {
	testnet.EnterNamespace(t)
	const flows = 5000
	m, watches := NewMeter(time.Minute), fill(t, flows, 2)
	if allocations := testing.AllocsPerRun(3, func() { read(t, m, watches...) }); allocations > flows/10 {
		t.Errorf("%v allocations for %d flows", allocations, flows)
	}
	r, err := m.Read(t.Context(), watches)
	if err != nil || r.Total != flows || r.Summaries[1].InUse != flows/2 || m.judge.records.used != flows {
		t.Errorf("got %+v, %v and %d records for %d flows", r, err, m.judge.records.used, flows)
	}
}

func TestSCTP(t *testing.T) {
	testnet.EnterNamespace(t)
	insertFlow(t, SCTP, Tuple{at(testnet.IPv4.Client, 40000), at(testnet.IPv4.VIP, 3868)}, at(testnet.IPv4.Pod, testnet.PodPort))
	m, w := NewMeter(time.Minute), Watch{Entrance: Entrance{Addr: testnet.IPv4.VIP, Port: 3868, Protocol: SCTP}}
	want(t, m, w, counts{1, 0, 0})
	wantWalked(t, m, w, Busy)
}

func TestSurvey(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange().Finish()
	n.Connect(at(n.Node, testnet.HostPort)).Exchange()
	o, err := Survey(t.Context(), []uint16{testnet.ClusterPort, testnet.HostPort, testnet.HostPort})
	must(t, err)
	if len(o.Rows) != 4 || o.Total != 3 || o.Rows[0] != (Row{Port: testnet.HostPort, Protocol: TCP, InUse: 1}) ||
		o.Rows[2] != (Row{Port: testnet.ClusterPort, Protocol: TCP, InUse: 1, Closed: 1}) || o.Rows[3] != (Row{Port: testnet.ClusterPort, Protocol: UDP}) {
		t.Errorf("by port: %+v", o)
	}
	fill(t, mostRows+9, mostRows+9)
	o, err = Survey(t.Context(), nil)
	must(t, err)
	if len(o.Rows) != mostRows || o.Omitted != 10 || o.Rows[0] != (Row{n.Node, testnet.ClusterPort, TCP, 1, 0, 1}) {
		t.Errorf("by destination: %+v", o)
	}
}

func TestEachOfManyEntrancesGetsItsOwnFlows(t *testing.T) {
	testnet.EnterNamespace(t)
	const entrances = 1000
	for i, s := range read(t, NewMeter(time.Minute), fill(t, entrances*5/2, entrances)...) {
		if want := 3 - 2*i/entrances; s.InUse != want || s.Arrivals != want {
			t.Fatalf("entrance %d has %+v, want %d flows", i, s, want)
		}
	}
}

func TestAHistoryFollowsItsEntranceAsWatchesComeAndGo(t *testing.T) {
	testnet.EnterNamespace(t)
	m, w := NewMeter(time.Minute), fill(t, 3, 2)
	two, one, none := w[0], w[1], front(testnet.ClusterPort)
	wantArrivals := func(watches []Watch, want ...int) {
		t.Helper()
		var got []int
		for _, s := range read(t, m, watches...) {
			got = append(got, s.Arrivals)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got the arrivals %v, want %v", got, want)
		}
	}
	wantArrivals([]Watch{two, one, two}, 2, 1, 2)
	must(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	wantArrivals([]Watch{none, one}, 0, 1)
	wantArrivals([]Watch{one, two, two, two}, 1, 2, 2, 0)
	wantArrivals([]Watch{one}, 1)
	m.talliesOfWatches(time.Now().Add(forgetAfter + time.Second))
	wantArrivals([]Watch{two, one}, 0, 1)
}

func TestFiltersAreLeftOutWhileMostFlowsAreWatched(t *testing.T) {
	testnet.EnterNamespace(t)
	m, watches := NewMeter(time.Minute), fill(t, 40, 4)
	m.filterFrom = 0
	for watched, want := range map[int]bool{1: true, 3: false} {
		if read(t, m, watches[:watched]...); m.filteringPays(40) != want {
			t.Errorf("with %d of 4 entrances watched, filtering pays: %t", watched, !want)
		}
	}
}

func TestNoDeleteWithoutATuple(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	s, err := OpenTable()
	must(t, err)
	defer s.Close()
	if _, err := s.Delete(t.Context(), &Flow{Protocol: TCP}); err == nil {
		t.Error("the request was accepted")
	}
	want(t, NewMeter(time.Minute), front(testnet.ClusterPort), counts{1, 0, 1})
}
