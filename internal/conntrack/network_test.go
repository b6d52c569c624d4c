package conntrack

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	clusterPort = 30080 // translated and masqueraded, as for a pod on another node
	localPort   = 30081 // translated only
	vipPort     = 80    // like clusterPort, at an address that the node does not have
	podPort     = 8080
	hostPort    = 9000
)

type addresses struct{ client, node, gateway, pod, vip netip.Addr }

var addr = netip.MustParseAddr

var (
	ipv4 = addresses{addr("10.1.0.2"), addr("10.1.0.1"), addr("10.2.0.1"), addr("10.2.0.2"), addr("192.0.2.1")}
	ipv6 = addresses{addr("fd01::2"), addr("fd01::1"), addr("fd02::1"), addr("fd02::2"), addr("2001:db8::1")}
)

// network is three fresh namespaces in a row. The test's goroutine lives in the node.
type network struct {
	addresses
	t                       *testing.T
	clientNS, nodeNS, podNS netns.NsHandle
	listeners               map[uint16]net.Listener
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// enterNamespace moves the goroutine into a new namespace. Its thread stays locked, and so ends with it.
func enterNamespace(t testing.TB) netns.NsHandle {
	runtime.LockOSThread()
	ns, err := netns.New()
	if errors.Is(err, unix.EPERM) {
		lacks(t, "root, to make network namespaces")
	}
	must(t, err)
	t.Cleanup(func() { ns.Close() })
	return ns
}

func setSysctl(t testing.TB, name, value string) {
	t.Helper()
	must(t, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o644))
}

func bothFamilies(t *testing.T, test func(*testing.T, *network)) {
	t.Parallel()
	for name, a := range map[string]addresses{"IPv4": ipv4, "IPv6": ipv6} {
		t.Run(name, func(t *testing.T) { test(t, newNetwork(t, a)) })
	}
}

func newNetwork(t *testing.T, a addresses) *network {
	t.Parallel()
	n := &network{addresses: a, t: t, listeners: map[uint16]net.Listener{}}
	for _, ns := range []*netns.NsHandle{&n.clientNS, &n.podNS, &n.nodeNS} {
		*ns = enterNamespace(t)
		setSysctl(t, "ipv6/conf/default/accept_dad", "0")
	}
	setSysctl(t, "ipv4/ip_forward", "1")
	setSysctl(t, "ipv6/conf/all/forwarding", "1")
	n.join("client", n.clientNS, a.node, a.client)
	n.join("pod", n.podNS, a.gateway, a.pod)
	n.translate()
	must(t, EnableAccounting())
	n.listen(n.podNS, podPort)
	n.listen(n.nodeNS, hostPort)
	return n
}

func (n *network) in(ns netns.NsHandle, do func()) {
	must(n.t, netns.Set(ns))
	defer func() { must(n.t, netns.Set(n.nodeNS)) }()
	do()
}

func (n *network) raise(name string, a netip.Addr) {
	link, err := netlink.LinkByName(name)
	must(n.t, err)
	prefix := &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen()-8, a.BitLen())}
	must(n.t, netlink.AddrAdd(link, &netlink.Addr{IPNet: prefix, Flags: unix.IFA_F_NODAD}))
	must(n.t, netlink.LinkSetUp(link))
}

func (n *network) join(name string, peer netns.NsHandle, near, far netip.Addr) {
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: "eth0", PeerNamespace: netlink.NsFd(peer)}
	must(n.t, netlink.LinkAdd(veth))
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	must(n.t, netlink.LinkSetUp(loopback))
	n.raise(name, near)
	var farLink netlink.Link
	nearLink, err := netlink.LinkByName(name)
	must(n.t, err)
	// Fixed neighbours spare the first packets a wait, and with it a retransmission.
	neighbour := func(link, other netlink.Link, a netip.Addr) {
		must(n.t, netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: a.AsSlice(), HardwareAddr: other.Attrs().HardwareAddr}))
	}
	n.in(peer, func() {
		must(n.t, netlink.LinkSetUp(loopback))
		n.raise("eth0", far)
		farLink, err = netlink.LinkByName("eth0")
		must(n.t, err)
		neighbour(farLink, nearLink, near)
		must(n.t, netlink.RouteAdd(&netlink.Route{Gw: near.AsSlice()}))
	})
	neighbour(nearLink, farLink, far)
	n.awaitReady(name, near)
	n.in(peer, func() { n.awaitReady("eth0", far) })
}

// awaitReady waits for the kernel, which starts links and IPv6 addresses in the background.
func (n *network) awaitReady(name string, a netip.Addr) {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(5 * time.Millisecond) {
		link, err := netlink.LinkByName(name)
		must(n.t, err)
		routes, _ := netlink.RouteGet(a.AsSlice())
		if link.Attrs().OperState == netlink.OperUp && len(routes) == 1 && routes[0].Type == unix.RTN_LOCAL {
			return
		}
	}
	n.t.Fatalf("%s did not come up", name)
}

// rules adds a chain to the current namespace, and returns a function that removes it.
func (n *network) rules(kind nftables.ChainType, hook *nftables.ChainHook, rules ...[]expr.Any) (remove func()) {
	c := &nftables.Conn{}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: fmt.Sprint(kind, *hook)})
	chain := c.AddChain(&nftables.Chain{Name: "test", Table: table, Type: kind, Hooknum: hook, Priority: nftables.ChainPriorityFilter})
	for _, rule := range rules {
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	must(n.t, c.Flush())
	return func() {
		c.DelTable(table)
		must(n.t, c.Flush())
	}
}

func toPort(port uint16, then ...expr.Any) []expr.Any {
	return append([]expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Data: binaryutil.BigEndian.PutUint16(port)},
	}, then...)
}

var drop = &expr.Verdict{Kind: expr.VerdictDrop}

var dropInvalid = []expr.Any{
	&expr.Ct{Register: 1, Key: expr.CtKeySTATE},
	&expr.Cmp{Register: 1, Data: binaryutil.NativeEndian.PutUint32(expr.CtStateBitINVALID)},
	drop,
}

// translate sets up rules like kube-proxy's.
func (n *network) translate() {
	family := uint32(unix.NFPROTO_IPV4)
	if n.pod.Is6() {
		family = unix.NFPROTO_IPV6
	}
	toPod := []expr.Any{
		&expr.Immediate{Register: 1, Data: n.pod.AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(podPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: family, RegAddrMin: 1, RegProtoMin: 2},
	}
	one := binaryutil.NativeEndian.PutUint32(1)
	marked := append([]expr.Any{&expr.Immediate{Register: 1, Data: one}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}, toPod...)
	n.rules(nftables.ChainTypeNAT, nftables.ChainHookPrerouting, toPort(clusterPort, marked...), toPort(vipPort, marked...), toPort(localPort, toPod...))
	n.rules(nftables.ChainTypeNAT, nftables.ChainHookPostrouting,
		[]expr.Any{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, &expr.Cmp{Register: 1, Data: one}, &expr.Masq{FullyRandom: true}})
	n.rules(nftables.ChainTypeFilter, nftables.ChainHookForward, dropInvalid)
}
