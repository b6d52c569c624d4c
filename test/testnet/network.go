// Package testnet gives a test a client, a node and a pod in network namespaces of their own, with rules
// like kube-proxy's between them.
package testnet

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

// The ports of a Network.
const (
	ClusterPort = 30080 // translated and masqueraded, as for a pod on another node
	LocalPort   = 30081 // translated only
	VIPPort     = 80    // like ClusterPort, at an address that the node does not have
	PodPort     = 8080
	HostPort    = 9000
)

// Addresses are those of one family.
type Addresses struct{ Client, Node, Gateway, Pod, VIP netip.Addr }

var addr = netip.MustParseAddr

// The addresses of the two families.
var (
	IPv4 = Addresses{addr("10.1.0.2"), addr("10.1.0.1"), addr("10.2.0.1"), addr("10.2.0.2"), addr("192.0.2.1")}
	IPv6 = Addresses{addr("fd01::2"), addr("fd01::1"), addr("fd02::1"), addr("fd02::2"), addr("2001:db8::1")}
)

// Network is three fresh namespaces in a row. The test's goroutine lives in the node.
type Network struct {
	Addresses
	T                       *testing.T
	ClientNS, NodeNS, PodNS netns.NsHandle
	Listeners               map[uint16]net.Listener
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Lacks skips the test, or fails it in CI.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// EnterNamespace moves the goroutine into a new namespace. Its thread stays locked, and so ends with it.
func EnterNamespace(t testing.TB) netns.NsHandle {
	runtime.LockOSThread()
	ns, err := netns.New()
	if errors.Is(err, unix.EPERM) {
		Lacks(t, "root, to make network namespaces")
	}
	must(t, err)
	t.Cleanup(func() { ns.Close() })
	return ns
}

// SetSysctl sets a value under net, in the current namespace.
func SetSysctl(t testing.TB, name, value string) {
	t.Helper()
	must(t, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o644))
}

// BothFamilies runs the test on a Network of each family.
func BothFamilies(t *testing.T, test func(*testing.T, *Network)) {
	t.Parallel()
	for name, a := range map[string]Addresses{"IPv4": IPv4, "IPv6": IPv6} {
		t.Run(name, func(t *testing.T) { test(t, New(t, a)) })
	}
}

// New makes the test parallel, and moves it into the node.
func New(t *testing.T, a Addresses) *Network {
	t.Parallel()
	n := &Network{Addresses: a, T: t, Listeners: map[uint16]net.Listener{}}
	for _, ns := range []*netns.NsHandle{&n.ClientNS, &n.PodNS, &n.NodeNS} {
		*ns = EnterNamespace(t)
		SetSysctl(t, "ipv6/conf/default/accept_dad", "0")
	}
	SetSysctl(t, "ipv4/ip_forward", "1")
	SetSysctl(t, "ipv6/conf/all/forwarding", "1")
	n.join("client", n.ClientNS, a.Node, a.Client)
	n.join("pod", n.PodNS, a.Gateway, a.Pod)
	n.translate()
	SetSysctl(t, "netfilter/nf_conntrack_acct", "1")
	SetSysctl(t, "netfilter/nf_conntrack_timestamp", "1")
	n.Listen(n.PodNS, PodPort)
	n.Listen(n.NodeNS, HostPort)
	return n
}

// In runs do in another of the namespaces.
func (n *Network) In(ns netns.NsHandle, do func()) {
	must(n.T, netns.Set(ns))
	defer func() { must(n.T, netns.Set(n.NodeNS)) }()
	do()
}

// Raise gives a link of the current namespace an address, and brings it up.
func (n *Network) Raise(name string, a netip.Addr) {
	link, err := netlink.LinkByName(name)
	must(n.T, err)
	prefix := &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen()-8, a.BitLen())}
	must(n.T, netlink.AddrAdd(link, &netlink.Addr{IPNet: prefix, Flags: unix.IFA_F_NODAD}))
	must(n.T, netlink.LinkSetUp(link))
}

func (n *Network) join(name string, peer netns.NsHandle, near, far netip.Addr) {
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: "eth0", PeerNamespace: netlink.NsFd(peer)}
	must(n.T, netlink.LinkAdd(veth))
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	must(n.T, netlink.LinkSetUp(loopback))
	n.Raise(name, near)
	var farLink netlink.Link
	nearLink, err := netlink.LinkByName(name)
	must(n.T, err)
	// Fixed neighbours spare the first packets a wait, and with it a retransmission.
	neighbour := func(link, other netlink.Link, a netip.Addr) {
		must(n.T, netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: a.AsSlice(), HardwareAddr: other.Attrs().HardwareAddr}))
	}
	n.In(peer, func() {
		must(n.T, netlink.LinkSetUp(loopback))
		n.Raise("eth0", far)
		farLink, err = netlink.LinkByName("eth0")
		must(n.T, err)
		neighbour(farLink, nearLink, near)
		must(n.T, netlink.RouteAdd(&netlink.Route{Gw: near.AsSlice()}))
	})
	neighbour(nearLink, farLink, far)
	n.awaitReady(name, near)
	n.In(peer, func() { n.awaitReady("eth0", far) })
}

// awaitReady waits for the kernel, which starts links and IPv6 addresses in the background.
func (n *Network) awaitReady(name string, a netip.Addr) {
	for began := time.Now(); time.Since(began) < Patience; time.Sleep(5 * time.Millisecond) {
		link, err := netlink.LinkByName(name)
		must(n.T, err)
		routes, _ := netlink.RouteGet(a.AsSlice())
		if link.Attrs().OperState == netlink.OperUp && len(routes) == 1 && routes[0].Type == unix.RTN_LOCAL {
			return
		}
	}
	n.T.Fatalf("%s did not come up", name)
}

// Rules adds a chain to the current namespace, and returns a function that removes it.
func (n *Network) Rules(kind nftables.ChainType, hook *nftables.ChainHook, rules ...[]expr.Any) (remove func()) {
	c := &nftables.Conn{}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: fmt.Sprint(kind, *hook)})
	chain := c.AddChain(&nftables.Chain{Name: "test", Table: table, Type: kind, Hooknum: hook, Priority: nftables.ChainPriorityFilter})
	for _, rule := range rules {
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	must(n.T, c.Flush())
	return func() {
		c.DelTable(table)
		must(n.T, c.Flush())
	}
}

func ToPort(port uint16, then ...expr.Any) []expr.Any {
	return append([]expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Data: binaryutil.BigEndian.PutUint16(port)},
	}, then...)
}

var Drop = &expr.Verdict{Kind: expr.VerdictDrop}

var DropInvalid = []expr.Any{
	&expr.Ct{Register: 1, Key: expr.CtKeySTATE},
	&expr.Cmp{Register: 1, Data: binaryutil.NativeEndian.PutUint32(expr.CtStateBitINVALID)},
	Drop,
}

// translate sets up rules like kube-proxy's.
func (n *Network) translate() {
	family := uint32(unix.NFPROTO_IPV4)
	if n.Pod.Is6() {
		family = unix.NFPROTO_IPV6
	}
	toPod := []expr.Any{
		&expr.Immediate{Register: 1, Data: n.Pod.AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(PodPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: family, RegAddrMin: 1, RegProtoMin: 2},
	}
	one := binaryutil.NativeEndian.PutUint32(1)
	marked := append([]expr.Any{&expr.Immediate{Register: 1, Data: one}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}, toPod...)
	n.Rules(nftables.ChainTypeNAT, nftables.ChainHookPrerouting, ToPort(ClusterPort, marked...), ToPort(VIPPort, marked...), ToPort(LocalPort, toPod...))
	n.Rules(nftables.ChainTypeNAT, nftables.ChainHookPostrouting,
		[]expr.Any{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, &expr.Cmp{Register: 1, Data: one}, &expr.Masq{FullyRandom: true}})
	n.Rules(nftables.ChainTypeFilter, nftables.ChainHookForward, DropInvalid)
}

// StopTracking has the node forward without the table, as an eBPF data plane does.
func (n *Network) StopTracking() {
	c := &nftables.Conn{}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "raw"})
	chain := c.AddChain(&nftables.Chain{Name: "test", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw})
	c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Notrack{}}})
	must(n.T, c.Flush())
}
