package hook

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	tableName = "nodeagent-hook"
	// beforeNAT is ahead of kube-proxy and the CNI.
	beforeNAT = -110
	// relayed is the socket priority of a connection that the agent passes on. Every bit of a packet's mark has an owner.
	relayed     = 0x6e61
	dialTimeout = 10 * time.Second
)

// Redirect brings root's connections to the port, at any address, to loopback. With no host in a hook,
// kubelet calls the pod's own address. The rule goes with remove, or with the process.
func Redirect(port uint16) (remove func(), err error) {
	t, err := netfilter.OpenTable(tableName)
	if err != nil {
		return nil, err
	}
	chain := t.Chain("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, beforeNAT)
	t.Rule(chain, netfilter.MetaIs(expr.MetaKeyPRIORITY, binary.NativeEndian.AppendUint32(nil, relayed)...), netfilter.Verdict(expr.VerdictAccept))
	t.Rule(chain, netfilter.MetaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), netfilter.MetaIs(expr.MetaKeySKUID, 0, 0, 0, 0),
		netfilter.Load(0, expr.PayloadBaseTransportHeader, 2, 2), netfilter.Is(binary.BigEndian.AppendUint16(nil, port)...), []expr.Any{&expr.Redir{}})
	if err := t.Commit(); err != nil {
		t.Close()
		return nil, err
	}
	return t.Close, nil
}

// dialled returns the address that a connection was redirected from, or zero.
func dialled(conn net.Conn) (addr netip.Addr) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return addr
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return addr
	}
	// Each of these structures begins with room for the family's sockaddr.
	_ = socket.Control(func(fd uintptr) {
		if tcp.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			if to, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				addr = netip.AddrFrom4([4]byte(to.Multiaddr[4:8]))
			}
		} else if to, err := unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			addr = netip.AddrFrom16(to.Addr.Addr)
		}
	})
	if addr.IsLoopback() {
		return netip.Addr{}
	}
	return addr
}

// relay passes on a connection that was not meant for the agent, such as a probe of a pod that uses the same port.
func relay(ctx context.Context, client net.Conn, to netip.AddrPort) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, _ string, socket syscall.RawConn) (err error) {
		return errors.Join(socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, relayed) }), err)
	}}
	server, err := dialer.DialContext(ctx, "tcp", to.String())
	if err != nil {
		_ = client.(*net.TCPConn).SetLinger(0) // a reset is the nearest thing to a refusal
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either end shows a failure as the end of the stream
		_ = to.(*net.TCPConn).CloseWrite()
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pass(server, client)
	}()
	pass(client, server)
	<-sent
}
