package ask

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

// bench is a client's namespace, and a node with the server. A testnet.Network is only for tests.
type bench struct {
	*testing.B
	clientNS, nodeNS netns.NsHandle
	meter            *conntrack.Meter
}

func newBench(b *testing.B) *bench {
	n := &bench{b, testnet.EnterNamespace(b), testnet.EnterNamespace(b), conntrack.NewMeter(time.Minute)}
	must(b, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}, PeerName: "eth0", PeerNamespace: netlink.NsFd(n.clientNS)}))
	raise := func(ns netns.NsHandle, addr netip.Addr) {
		must(b, netns.Set(ns))
		link, err := netlink.LinkByName("eth0")
		must(b, err)
		must(b, netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}))
		must(b, netlink.LinkSetUp(link))
	}
	raise(n.clientNS, testnet.IPv4.Client)
	raise(n.nodeNS, testnet.IPv4.Node)
	must(b, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
	c := new(nftables.Conn)
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "track"})
	chain := c.AddChain(&nftables.Chain{Name: "input", Table: table, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter})
	c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: testnet.DropInvalid})
	must(b, c.Flush())
	testnet.SetSysctl(b, "netfilter/nf_conntrack_acct", "1")
	testnet.SetSysctl(b, "netfilter/nf_conntrack_timestamp", "1")
	return n
}

// connect returns the client's end of a connection to a port of its own.
func (n *bench) connect(serve func(net.Conn)) net.Conn {
	listener, err := net.Listen("tcp4", netip.AddrPortFrom(testnet.IPv4.Node, 0).String())
	must(n, err)
	defer listener.Close()
	must(n, netns.Set(n.clientNS))
	client, err := net.Dial("tcp", listener.Addr().String())
	must(n, err)
	must(n, netns.Set(n.nodeNS))
	server, err := listener.Accept()
	must(n, err)
	n.Cleanup(func() { client.Close(); server.Close() })
	go serve(server)
	return client
}

// offer is one reading of the table. Without a request it is only that.
func (n *bench) offer(client net.Conn, request *Request) {
	to := netip.MustParseAddrPort(client.RemoteAddr().String())
	_, err := n.meter.Read(n.Context(), []conntrack.Watch{{Entrance: conntrack.Entrance{Addr: to.Addr(), Port: to.Port()}, OnInUse: func(f *conntrack.Flow, _ time.Time) {
		if request != nil {
			request.Offer(f)
		}
	}}})
	must(n, err)
}

// BenchmarkRequest compares two connections, request by request. One has all its packets read, as its responses have no spare header.
func BenchmarkRequest(b *testing.B) {
	n, response := newBench(b), strings.Replace(fakeResponse, "Date", "Etag", 1)
	serve := func(conn net.Conn) {
		for request := make([]byte, len(fakeRequest)); ; {
			if _, err := io.ReadFull(conn, request); err != nil {
				return
			}
			_, _ = io.WriteString(conn, response)
		}
	}
	exchange := func(conn net.Conn) time.Duration {
		began := time.Now()
		_, err := io.WriteString(conn, fakeRequest)
		must(b, err)
		_, err = io.ReadFull(conn, make([]byte, len(response)))
		must(b, err)
		return time.Since(began)
	}
	r := &rig{asker: new(Asker)}
	var without, with []time.Duration
	for b.Loop() {
		plain, looked := n.connect(serve), n.connect(serve)
		exchange(looked)
		request, before := r.asker.Open(b.Context()), r.queued()
		n.offer(looked, request)
		for range packetsPerLook / 4 {
			without, with = append(without, exchange(plain)), append(with, exchange(looked))
			time.Sleep(time.Second / 2000)
		}
		if r.queued() != before+1 {
			b.Fatalf("the connection was not queued throughout: %v", request.Result().Err)
		}
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2].Microseconds())
	}
	b.ReportMetric(median(without), "µs-plain")
	b.ReportMetric(median(with)-median(without), "µs-added")
	b.ReportMetric(median(with)/median(without), "asked/plain")
}

// BenchmarkDownload takes turns between two downloads, one of which is offered four times a second.
func BenchmarkDownload(b *testing.B) {
	const turn = 250 * time.Millisecond
	n := newBench(b)
	serve := func(conn net.Conn) {
		for err := error(nil); err == nil; {
			_, err = conn.Write(hostile)
		}
	}
	buffer := make([]byte, 1<<20)
	download := func(conn net.Conn, request *Request) (size float64) {
		n.offer(conn, request)
		for began := time.Now(); time.Since(began) < turn; {
			got, err := conn.Read(buffer)
			must(b, err)
			size += float64(got)
		}
		return size
	}
	var without, with, seconds float64
	for b.Loop() {
		plain, looked := n.connect(serve), n.connect(serve)
		request := new(Asker).Open(b.Context())
		// The rests run on during the other's turns, so the download is looked at more than it would be.
		for range 8 {
			without, with, seconds = without+download(plain, nil), with+download(looked, request), seconds+turn.Seconds()
		}
		request.asker.mu.Lock()
		if request.asker.tap == nil {
			b.Errorf("the download was not looked at: %v", request.result.Err)
		}
		request.asker.mu.Unlock()
	}
	b.ReportMetric(without/seconds/1e6, "MB/s-plain")
	b.ReportMetric(with/without, "asked/plain")
}
