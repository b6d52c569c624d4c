package conntrack

import (
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// BenchmarkReadFullTable reads 250,000 open flows in several ways. Each time is the median of its
// ratio to a bare read in the same round.
func BenchmarkReadFullTable(b *testing.B) {
	const flows, rounds = 250_000, 5
	enterNamespace(b)
	if sysctl("max") < flows+1000 {
		lacks(b, "net.netfilter.nf_conntrack_max of at least 251000")
	}
	many := fill(b, flows, 10_000)
	for port := range uint16(1000) {
		insertFlow(b, TCP, tuple{at(ipv4.client, 1+port), at(ipv4.node, clusterPort)}, at(ipv4.gateway, podPort))
	}
	s, err := dial(unix.NETLINK_NETFILTER)
	must(b, err)
	defer s.Close()

	reader := func(filtered bool, watches ...Watch) func() {
		m := NewMeter(time.Minute)
		if !filtered {
			m.filterFrom = flows * 2
		}
		return func() { read(b, m, watches...) }
	}
	nodePort := Watch{Entrance: Entrance{Port: clusterPort, Protocol: TCP}}
	ways := map[string]func(){
		"all-ours":           reader(false, back(ipv4.pod)),
		"10k-entrances":      reader(false, many...),
		"few-ours":           reader(false, nodePort),
		"filtered-node-port": reader(true, nodePort),
		"filtered-pod":       reader(true, back(ipv4.gateway)),
		"ConntrackTableList": func() {
			_, err := netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
			must(b, err)
		},
	}
	if _, err := exec.LookPath("conntrack"); err == nil {
		// A child starts in the namespace of the thread that starts it.
		ways["conntrack-L"] = func() { must(b, exec.Command("conntrack", "-L").Run()) }
	}
	var first, later = map[string]cost{}, map[string]cost{}
	for name, way := range ways {
		first[name] = costOf(way)
	}
	ratios := map[string][]float64{}
	for b.Loop() {
		for range rounds {
			for name, way := range ways {
				bare := costOf(func() {
					must(b, s.call(b.Context(), tableRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC), nil))
				})
				later[name] = costOf(way)
				ratios[name] = append(ratios[name], float64(later[name].time)/float64(bare.time))
			}
		}
	}
	for name, all := range ratios {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], name+"/bare")
		b.Logf("%-20s %.2f of a bare read (%.2f to %.2f), %s; %.1f MB in its first reading, then %.0f allocations each",
			name, all[len(all)/2], all[0], all[len(all)-1], later[name].time.Round(time.Millisecond), first[name].megabytes, later[name].allocations)
	}
}

// processorTime is that of this thread, in which the kernel also does its part, and of finished children.
// Unlike the clock's, it does not grow when the machine is busy.
func processorTime() time.Duration {
	var thread unix.Timespec
	var children unix.Rusage
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &thread)
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &children)
	return time.Duration(thread.Nano() + children.Utime.Nano() + children.Stime.Nano())
}

// cost is processor time and all that was allocated, garbage included.
type cost struct {
	time                   time.Duration
	allocations, megabytes float64
}

func costOf(do func()) cost {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := processorTime()
	do()
	took := processorTime() - began
	runtime.ReadMemStats(&after)
	return cost{took, float64(after.Mallocs - before.Mallocs), float64(after.TotalAlloc-before.TotalAlloc) / 1e6}
}
