package conntrack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// namespaceDir is where containerd and CRI-O keep the pods' network namespaces.
var namespaceDir = "/run/netns"

// sidecarPort is where Istio's sidecar accepts what was dialled at any port of its pod.
const sidecarPort = 15006

// namespaces finds the sockets of the servers on this machine, by their addresses.
type namespaces struct {
	dir string
	own map[netip.Addr]bool
	// byAddr has the names of those in known.
	byAddr   map[netip.Addr]string
	known    map[string]bool
	listedAt time.Time
	// open lasts for one call of the Meter, as a socket would keep an ended pod's namespace alive.
	// The machine's own has the empty name, and one that cannot be entered is nil.
	open map[string]*socket
	// denied is set once the kernel has refused entry.
	denied error
}

// socketFor returns a sock_diag socket in the namespace that has the address, or nil.
func (n *namespaces) socketFor(addr netip.Addr) *socket {
	var name string
	if !n.own[addr] {
		if time.Since(n.listedAt) > time.Second {
			n.list()
		}
		if name = n.byAddr[addr]; name == "" {
			return nil
		}
	}
	s, tried := n.open[name]
	if !tried {
		if n.open == nil {
			n.open = map[string]*socket{}
		}
		s = n.dial(name)
		n.open[name] = s
	}
	return s
}

func (n *namespaces) dial(name string) (s *socket) {
	if name == "" {
		s, _ = dial(unix.NETLINK_SOCK_DIAG) // the table then has the last word
		return s
	}
	n.enter(name, func() { s, _ = dial(unix.NETLINK_SOCK_DIAG) })
	return s
}

// enter runs use in a namespace. It keeps only a refusal: other errors are of one that is just
// being made or removed.
func (n *namespaces) enter(name string, use func()) {
	if err := inNamespace(filepath.Join(n.dir, name), use); errors.Is(err, os.ErrPermission) {
		n.denied = fmt.Errorf("enter the network namespaces in %s, which needs CAP_SYS_ADMIN: %w", n.dir, os.ErrPermission)
	}
}

func inNamespace(path string, use func()) error {
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	// Going home is tried first, so that the thread cannot be stranded.
	if err := netns.Set(home); err != nil {
		return err
	}
	if err := netns.Set(ns); err != nil {
		return err
	}
	use()
	return netns.Set(home)
}

func (n *namespaces) list() {
	n.listedAt = time.Now()
	entries, _ := os.ReadDir(n.dir) // there is none before the first pod
	present := make(map[string]bool, len(entries))
	for _, entry := range entries {
		present[entry.Name()] = true
	}
	if n.known == nil {
		n.known, n.byAddr = map[string]bool{}, map[netip.Addr]string{}
	}
	maps.DeleteFunc(n.known, func(name string, _ bool) bool { return !present[name] })
	maps.DeleteFunc(n.byAddr, func(_ netip.Addr, name string) bool { return !present[name] })
	for name := range present {
		if !n.known[name] && n.denied == nil {
			n.enter(name, func() { n.learn(name) })
		}
	}
}

// learn notes the addresses of the current namespace, which stays unknown until it has one.
func (n *namespaces) learn(name string) {
	list, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, a := range list {
		if addr, ok := netip.AddrFromSlice(a.IP); ok && addr.IsGlobalUnicast() {
			n.byAddr[addr.Unmap()], n.known[name] = name, true
		}
	}
}

// serverOf returns the socket that answers a flow, or nil if that is not on this machine.
func (n *namespaces) serverOf(ctx context.Context, f *Flow) *serverSocket {
	s := n.socketFor(f.Reply.Src.Addr())
	if s == nil {
		return nil
	}
	if found := s.findSocket(ctx, f.Reply); found != nil {
		return found
	}
	return s.findSocket(ctx, Tuple{netip.AddrPortFrom(f.Reply.Src.Addr(), sidecarPort), f.Reply.Dst})
}

func (n *namespaces) release() {
	for _, s := range n.open {
		if s != nil {
			s.Close()
		}
	}
	clear(n.open)
}
