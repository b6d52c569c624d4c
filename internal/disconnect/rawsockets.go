package disconnect

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	socketBuffer = 2 << 20
	// largestACK is an IPv6 header and a TCP header with all the options that fit.
	largestACK = netfilter.IPv6Header + 60
)

// rawSockets sends segments in another's name, and sees the headers of incoming bare ACKs on every interface.
type rawSockets struct {
	tap    int
	sender *netfilter.Sender
	header [netfilter.IPv6Header + netfilter.TCPHeader]byte
}

// bareACKs is a socket filter. Offsets count from the IP header.
var bareACKs = []unix.SockFilter{
	0:  {Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0xfffff004}, // SKF_AD_PKTTYPE
	1:  {Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.PACKET_OUTGOING, Jt: 12},
	2:  {Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
	3:  {Code: unix.BPF_JMP | unix.BPF_JGT, K: largestACK, Jt: 10},
	4:  {Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0xfffff000}, // SKF_AD_PROTOCOL
	5:  {Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.ETH_P_IP, Jf: 2},
	6:  {Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: netfilter.IPv4Header + 13},
	7:  {Code: unix.BPF_JMP | unix.BPF_JA, K: 2},
	8:  {Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.ETH_P_IPV6, Jf: 5},
	9:  {Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: netfilter.IPv6Header + 13},
	10: {Code: unix.BPF_ALU | unix.BPF_AND, K: 0x3f}, // all flags but those of ECN
	11: {Code: unix.BPF_JMP | unix.BPF_JEQ, K: netfilter.ACK, Jf: 2},
	12: {Code: unix.BPF_LD | unix.BPF_IMM, K: netfilter.IPv6Header + netfilter.TCPHeader},
	13: {Code: unix.BPF_RET | unix.BPF_A},
	14: {Code: unix.BPF_RET, K: 0},
}

func openRawSockets() (*rawSockets, error) {
	r := &rawSockets{}
	var tapErr, rawErr error
	r.tap, tapErr = openTap()
	r.sender, rawErr = netfilter.OpenSender()
	if err := errors.Join(tapErr, rawErr); err != nil {
		r.close()
		return nil, fmt.Errorf("open raw sockets to reset connections (needs CAP_NET_RAW): %w", err)
	}
	return r, nil
}

func openTap() (int, error) {
	// With no protocol yet, nothing is queued before the filter is in place.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) // the default only holds fewer
	program := unix.SockFprog{Len: uint16(len(bareACKs)), Filter: &bareACKs[0]}
	if err := unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program); err != nil {
		return fd, err
	}
	return fd, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})})
}

func (r *rawSockets) close() {
	if r.tap >= 0 {
		unix.Close(r.tap)
	}
	if r.sender != nil {
		r.sender.Close()
	}
}

func (r *rawSockets) send(s segment) error { return r.sender.Send(s.packet()) }

// receive does not wait.
func (r *rawSockets) receive() (s segment, ok bool, err error) {
	n, err := unix.Read(r.tap, r.header[:])
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return segment{}, false, nil
	case err != nil:
		return segment{}, false, fmt.Errorf("listen for the ends of closed flows: %w", err)
	}
	return parseSegment(r.header[:n]), true, nil
}

// await waits until there is something to receive. It leaves errors to that call.
func (r *rawSockets) await(limit time.Duration) {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.tap), Events: unix.POLLIN}}, int(limit.Milliseconds()))
}
