package conntrack

import (
	"math"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// BenchmarkReadFullTable reads 250,000 open flows in several ways. Each time is the median of its
// ratio to a bare read in the same round. Memory is what a first reading allocates, garbage
// included, beyond a first reading of the empty table with the same watches.
func BenchmarkReadFullTable(b *testing.B) {
	const flows, entrances, rounds = 250_000, 10_000, 5
	testnet.EnterNamespace(b)
	if sysctl("max") < flows+1000 {
		testnet.Lacks(b, "net.netfilter.nf_conntrack_max of at least 251000")
	}
	if _, err := exec.LookPath("conntrack"); err != nil {
		testnet.Lacks(b, "the conntrack program, to compare with")
	}
	many := fill(b, 0, entrances)
	empty, first, later := map[string]cost{}, map[string]cost{}, map[string]cost{}
	for name, way := range waysToRead(b, many) {
		empty[name] = costOf(way)
	}

	fill(b, flows, entrances)
	for port := range uint16(1000) {
		insertFlow(b, TCP, Tuple{at(testnet.IPv4.Client, 1+port), at(testnet.IPv4.Node, testnet.ClusterPort)}, at(testnet.IPv4.Gateway, testnet.PodPort))
	}
	s, err := dial(unix.NETLINK_NETFILTER)
	must(b, err)
	defer s.Close()
	ways := waysToRead(b, many)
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
		b.Logf("%-20s %.2f of a bare read (%.2f to %.2f), %s; %.2f MB more than the empty table's %.2f MB, then %.0f allocations each",
			name, all[len(all)/2], all[0], all[len(all)-1], later[name].time.Round(time.Millisecond),
			first[name].megabytes-empty[name].megabytes, empty[name].megabytes, later[name].allocations)
	}
	reportPace(b, rounds, ways["10k-entrances"])
}

func waysToRead(b *testing.B, many []Watch) map[string]func() {
	reader := func(filterFrom uint32, watches ...Watch) func() {
		m := NewMeter(time.Minute)
		m.filterFrom = filterFrom
		return func() { read(b, m, watches...) }
	}
	nodePort := Watch{Entrance: Entrance{Port: testnet.ClusterPort, Protocol: TCP}}
	return map[string]func(){
		"all-ours":           reader(worthFiltering, back(testnet.IPv4.Pod)),
		"10k-entrances":      reader(math.MaxUint32, many...), // real ones have too many addresses to filter by
		"few-ours":           reader(math.MaxUint32, nodePort),
		"filtered-node-port": reader(worthFiltering, nodePort),
		"filtered-pod":       reader(worthFiltering, back(testnet.IPv4.Gateway)),
		"ConntrackTableList": func() {
			_, err := netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
			must(b, err)
		},
		// A child starts in the namespace of the thread that starts it.
		"conntrack-L": func() { must(b, exec.Command("conntrack", "-L").Run()) },
	}
}

// reportPace reads as often as a Pacer allows. The share is the whole process's, from one start to the next.
func reportPace(b *testing.B, rounds int, read func()) {
	var shares []float64
	var intervals []time.Duration
	var lastStart time.Time
	var lastSpent time.Duration
	pacer := NewPacer(ThreadTime)
	for round := range rounds + 1 {
		must(b, pacer.InTurn(b.Context(), func() {
			var process unix.Timespec
			must(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &process))
			spent, interval := time.Duration(process.Nano()), time.Since(lastStart).Round(time.Millisecond)
			if round > 0 {
				shares, intervals = append(shares, 100*float64(spent-lastSpent)/float64(interval)), append(intervals, interval)
			}
			lastStart, lastSpent = time.Now(), spent
			read()
		}))
	}
	slices.Sort(shares)
	slices.Sort(intervals)
	b.ReportMetric(shares[rounds/2], "paced-%core")
	b.Logf("paced readings take %.1f %% of a core (%.1f to %.1f), and start every %s (%s to %s)",
		shares[rounds/2], shares[0], shares[rounds-1], intervals[rounds/2], intervals[0], intervals[rounds-1])
}

// processorTime is that of this thread, in which the kernel also does its part, and of finished children.
// Unlike the clock's, it does not grow when the machine is busy.
func processorTime() time.Duration {
	var children unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &children)
	return ThreadTime() + time.Duration(children.Utime.Nano()+children.Stime.Nano())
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
