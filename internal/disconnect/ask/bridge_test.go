package ask

import (
	"net/netip"
	"os"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/nodeagent/nodeagent/test/testnet"
)

// addBridge puts the pod on a bridge, and returns a second pod beside it.
func addBridge(n *testnet.Network) (neighbour netns.NsHandle) {
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		n.T.Skip("needs the module br_netfilter")
	}
	testnet.SetSysctl(n.T, "bridge/bridge-nf-call-iptables", "1")
	testnet.SetSysctl(n.T, "bridge/bridge-nf-call-ip6tables", "1")
	n.In(n.NodeNS, func() {
		neighbour = testnet.EnterNamespace(n.T)
		testnet.SetSysctl(n.T, "ipv6/conf/default/accept_dad", "0")
	})
	port, err := netlink.LinkByName("pod")
	must(n.T, err)
	addrs, err := netlink.AddrList(port, netlink.FAMILY_ALL)
	must(n.T, err)
	for _, addr := range addrs {
		must(n.T, netlink.AddrDel(port, &addr))
	}
	// The pod knows its gateway by this address.
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", HardwareAddr: port.Attrs().HardwareAddr}}
	must(n.T, netlink.LinkAdd(bridge))
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "neighbour"}, PeerName: "eth0", PeerNamespace: netlink.NsFd(neighbour)}
	must(n.T, netlink.LinkAdd(veth))
	for _, link := range []netlink.Link{port, veth} {
		must(n.T, netlink.LinkSetMaster(link, bridge))
		must(n.T, netlink.LinkSetUp(link))
	}
	n.Raise("bridge", n.Gateway)
	n.In(neighbour, func() {
		n.Raise("eth0", n.Pod.Next())
		must(n.T, netlink.RouteAdd(&netlink.Route{Gw: n.Gateway.AsSlice()}))
	})
	return neighbour
}

func TestAPodOnTheSameBridgeLeavesAndLosesNothing(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		for name, port := range map[string]uint16{"direct": testnet.PodPort, "translated": testnet.LocalPort} {
			t.Run(name, func(t *testing.T) {
				testnet.BothFamilies(t, func(_ *testing.T, n *testnet.Network) {
					r := newRig(n, port)
					if r.from = addBridge(n); port == testnet.PodPort {
						r.entrance = netip.AddrPortFrom(n.Pod, port)
					}
					server := r.serve(http2, slowly(digest))
					r.wantAllToLeave(r.start(http2, 4, 6000), func() { server.Close() })
				})
			})
		}
	})
}
