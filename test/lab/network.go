package lab

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
)

// The addresses of the tests and the control plane, as nodes and pods see them.
// Node N is 10.77.0.1N with pods in 10.78.N.0/24; with DualStack also fd77::1N, with pods in fd78:0:0:N::/64.
const (
	HostIP   = "10.77.0.1"
	HostIPv6 = "fd77::1"
)

const (
	maxNodes = 9
	bridge   = "br0"
)

// A family is the address plan for one IP version. Its formats take a node's number.
type family struct {
	host, prefix, everywhere string
	nodeFormat, podsFormat   string
	allPods, services        string
}

var (
	ipv4 = family{HostIP, "/24", "0.0.0.0/0", "10.77.0.1%d", "10.78.%d.0/24", "10.78.0.0/16", "10.96.0.0/24"}
	ipv6 = family{HostIPv6, "/64", "::/0", "fd77::1%d", "fd78:0:0:%d::/64", "fd78::/48", "fd96::/112"}
)

func (f family) node(n int) string { return fmt.Sprintf(f.nodeFormat, n) }
func (f family) pods(n int) string { return fmt.Sprintf(f.podsFormat, n) }

func families(dualStack bool) []family {
	if dualStack {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}

// A fixed hardware address keeps neighbours' caches right when nodes come and go.
func hardwareAddress(n int) net.HardwareAddr { return net.HardwareAddr{2, 0x77, 0, 0, 0, byte(n)} }

func createBridge() error {
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridge}}); err != nil {
		return fmt.Errorf("add a bridge: %w", err)
	}
	// A new namespace inherits the machine's setting, and the lab is not a router.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0); err != nil {
		return err
	}
	return bringUp(bridge, 0)
}

// bringUp starts loopback and the link of node n, or of the host side if n is 0.
func bringUp(name string, n int) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkSetUp(loopback), netlink.LinkSetHardwareAddr(link, hardwareAddress(n)), netlink.LinkSetUp(link))
}

// configure gives a link the address of node n (of the host side if n is 0), and routes to the other nodes' pods.
func (f family) configure(name string, n int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	own, routes := f.host, map[string]string{}
	if n != 0 {
		own, routes[f.everywhere] = f.node(n), f.host
	}
	for other := 1; other <= maxNodes; other++ {
		if other != n {
			routes[f.pods(other)] = f.node(other)
		}
	}
	address, err := netlink.ParseAddr(own + f.prefix)
	if err != nil {
		return err
	}
	const noDuplicateDetection = 0x02 // IFA_F_NODAD: usable at once
	address.Flags = noDuplicateDetection
	if err := netlink.AddrReplace(link, address); err != nil {
		return fmt.Errorf("add address %s: %w", own, err)
	}
	for cidr, via := range routes {
		_, destination, err := net.ParseCIDR(cidr)
		if err != nil {
			return err
		}
		if err := netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: destination, Gw: net.ParseIP(via)}); err != nil {
			return fmt.Errorf("add route to %s: %w", cidr, err)
		}
	}
	return nil
}

// plugIn connects the network namespace of a process to the bridge, as eth0, and returns the bridge's end.
func plugIn(name string, pid int) (netlink.Link, error) {
	master, err := netlink.LinkByName(bridge)
	if err != nil {
		return nil, err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = name, master.Attrs().Index, net.FlagUp
	cable := netlink.NewVeth(attrs)
	cable.PeerName, cable.PeerNamespace = "eth0", netlink.NsPid(pid)
	if err := netlink.LinkAdd(cable); err != nil {
		return nil, fmt.Errorf("add link %s: %w", name, err)
	}
	return cable, nil
}
