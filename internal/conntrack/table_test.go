package conntrack

import (
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// insertFlow adds an established IPv4 flow to the current namespace's table.
func insertFlow(t testing.TB, protocol Protocol, orig tuple, server netip.AddrPort) {
	request := tableRequest(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_ACK, unix.AF_INET)
	request.AddData(orig.attribute(nl.CTA_TUPLE_ORIG, protocol))
	request.AddData(tuple{server, orig.src}.attribute(nl.CTA_TUPLE_REPLY, protocol))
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
		insertFlow(t, TCP, tuple{client, at(ipv4.vip, uint16(1+i%ports))}, at(ipv4.pod, podPort))
	}
	watches := make([]Watch, ports)
	for i := range watches {
		watches[i].Entrance = Entrance{Addr: ipv4.vip, Port: uint16(1 + i), Protocol: TCP}
	}
	return watches
}

func TestReadDoesNotAllocateForEachFlow(t *testing.T) {
	enterNamespace(t)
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
	enterNamespace(t)
	insertFlow(t, SCTP, tuple{at(ipv4.client, 40000), at(ipv4.vip, 3868)}, at(ipv4.pod, podPort))
	m, w := NewMeter(time.Minute), Watch{Entrance: Entrance{Addr: ipv4.vip, Port: 3868, Protocol: SCTP}}
	wantClosed(t, m, w, IdleFlows, Closed{})
	want(t, m, w, counts{1, 0, 0})
	wantClosed(t, m, w, AllFlows, Closed{Busy: 1})
	want(t, m, w, counts{})
}

func TestSurvey(t *testing.T) {
	n := newNetwork(t, ipv4)
	n.connect(at(n.node, clusterPort)).exchange()
	n.connect(at(n.node, clusterPort)).exchange().finish()
	n.connect(at(n.node, hostPort)).exchange()
	o, err := Survey(t.Context(), []uint16{clusterPort, hostPort, hostPort})
	must(t, err)
	if len(o.Rows) != 4 || o.Total != 3 || o.Rows[0] != (Row{Port: hostPort, Protocol: TCP, InUse: 1}) ||
		o.Rows[2] != (Row{Port: clusterPort, Protocol: TCP, InUse: 1, Closed: 1}) || o.Rows[3] != (Row{Port: clusterPort, Protocol: UDP}) {
		t.Errorf("by port: %+v", o)
	}
	fill(t, mostRows+9, mostRows+9)
	o, err = Survey(t.Context(), nil)
	must(t, err)
	if len(o.Rows) != mostRows || o.Omitted != 10 || o.Rows[0] != (Row{n.node, clusterPort, TCP, 1, 0, 1}) {
		t.Errorf("by destination: %+v", o)
	}
}

// BenchmarkReadFullTable reads 250,000 open flows that all match, beside other ways to read them.
func BenchmarkReadFullTable(b *testing.B) {
	const flows = 250_000
	enterNamespace(b)
	if sysctl("max") < flows {
		lacks(b, "net.netfilter.nf_conntrack_max of at least 250000")
	}
	many := fill(b, flows, 10_000)
	one := []Watch{back(ipv4.pod)}
	s, err := dial(unix.NETLINK_NETFILTER)
	must(b, err)
	defer s.Close()

	meter, manyMeter := NewMeter(time.Minute), NewMeter(time.Minute)
	var first, manyFirst, bare, ours, oursMany, list cost
	first.add(func() { read(b, meter, one...) })
	manyFirst.add(func() { read(b, manyMeter, many...) })
	if meter.judge.records.used < flows*99/100 {
		b.Fatalf("only %d flows are followed", meter.judge.records.used)
	}
	for b.Loop() {
		bare.add(func() {
			must(b, s.call(b.Context(), tableRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC), nil))
		})
		ours.add(func() { read(b, meter, one...) })
		oursMany.add(func() { read(b, manyMeter, many...) })
		list.add(func() {
			_, err := netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
			must(b, err)
		})
	}
	runs := float64(b.N)
	b.ReportMetric(float64(ours.time)/runs, "ns/op")
	b.ReportMetric(float64(ours.time)/float64(bare.time), "read/bare")
	b.ReportMetric(float64(oursMany.time)/float64(bare.time), "10k-watches/bare")
	b.ReportMetric(float64(list.time)/float64(bare.time), "list/bare")
	b.ReportMetric(ours.allocations/runs, "allocs/read")
	b.ReportMetric(first.megabytes, "MB/first-read")
	b.ReportMetric(manyFirst.megabytes, "MB/first-read-10k-watches")
	b.ReportMetric(ours.megabytes/runs, "MB/read")
	b.ReportMetric(list.megabytes/runs, "MB/list")
}

// threadTime is the processor time of this thread, in which the kernel also does its part.
// Unlike the clock's, it does not grow when the machine is busy.
func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}

// cost sums up processor time and all that was allocated, garbage included.
type cost struct {
	time                   time.Duration
	allocations, megabytes float64
}

func (c *cost) add(do func()) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := threadTime()
	do()
	c.time += threadTime() - began
	runtime.ReadMemStats(&after)
	c.allocations += float64(after.Mallocs - before.Mallocs)
	c.megabytes += float64(after.TotalAlloc-before.TotalAlloc) / 1e6
}
