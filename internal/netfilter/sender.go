package netfilter

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const sendBuffer = 2 << 20

// Sender sends packets in another's name.
type Sender struct {
	ipv4, ipv6 int
	no6        error
}

// OpenSender opens one in the calling thread's network namespace.
func OpenSender() (s *Sender, err error) {
	s = new(Sender)
	if s.ipv4, err = openRaw(unix.AF_INET, unix.SOL_IP, unix.IP_TRANSPARENT); err != nil {
		return nil, fmt.Errorf("open a raw socket (needs CAP_NET_RAW): %w", err)
	}
	s.ipv6, s.no6 = openRaw(unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT)
	return s, nil
}

func openRaw(family, level, transparent int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return -1, err
	}
	// Packets for neighbours that do not answer stay charged to the socket.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer)
	if err := unix.SetsockoptInt(fd, level, transparent, 1); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Send names the source to the routing code too, as a pod's address may have its own interface.
func (s *Sender) Send(p Packet) error {
	src, dst := p.Src.Addr(), p.Dst.Addr()
	if src.Is4() {
		from := unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: src.As4()})
		return unix.Sendmsg(s.ipv4, p.Seal(), from, &unix.SockaddrInet4{Addr: dst.As4()}, 0)
	}
	if s.no6 != nil {
		return s.no6
	}
	from := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: src.As16()})
	return unix.Sendmsg(s.ipv6, p.Seal(), from, &unix.SockaddrInet6{Addr: dst.As16()}, 0)
}

// Close releases the sockets.
func (s *Sender) Close() {
	unix.Close(s.ipv4)
	if s.no6 == nil {
		unix.Close(s.ipv6)
	}
}
