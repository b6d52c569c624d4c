package testnet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Patience is only ever used up by a test that fails.
const Patience = 20 * time.Second

// Connection is both ends of a TCP connection.
type Connection struct {
	t              *testing.T
	Client, Server *net.TCPConn
}

func (n *Network) Listen(ns netns.NsHandle, port uint16) {
	n.In(ns, func() {
		config, network := net.ListenConfig{KeepAlive: -1}, "tcp4"
		if n.Node.Is6() {
			network = "tcp6"
		}
		config.SetMultipathTCP(false)
		l, err := config.Listen(n.T.Context(), network, fmt.Sprintf(":%d", port))
		must(n.T, err)
		n.T.Cleanup(func() { l.Close() })
		n.Listeners[port] = l
	})
}

func (n *Network) Dial(ns netns.NsHandle, network string, to netip.AddrPort, limit time.Duration) (c net.Conn, err error) {
	n.In(ns, func() { c, err = (&net.Dialer{KeepAlive: -1, Timeout: limit}).Dial(network, to.String()) })
	if err == nil {
		n.T.Cleanup(func() { c.Close() })
	}
	return c, err
}

func (n *Network) Connect(to netip.AddrPort) Connection { return n.ConnectFrom(n.ClientNS, to) }

func (n *Network) ConnectFrom(ns netns.NsHandle, to netip.AddrPort) Connection {
	client, err := n.Dial(ns, "tcp", to, Patience)
	must(n.T, err)
	l := n.Listeners[to.Port()]
	if l == nil {
		l = n.Listeners[PodPort]
	}
	server, err := l.Accept()
	must(n.T, err)
	n.T.Cleanup(func() { server.Close() })
	return Connection{n.T, client.(*net.TCPConn), server.(*net.TCPConn)}
}

func Pass(t *testing.T, from, to net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	must(t, err)
	must(t, to.SetReadDeadline(time.Now().Add(Patience)))
	_, err = io.ReadFull(to, make([]byte, len(text)))
	must(t, err)
}

func (c Connection) Ask() Connection {
	c.t.Helper()
	Pass(c.t, c.Client, c.Server, "GET / HTTP/1.1\r\n\r\n")
	return c
}

func (c Connection) Answer() Connection {
	c.t.Helper()
	Pass(c.t, c.Server, c.Client, "HTTP/1.1 204 No Content\r\n\r\n")
	return c
}

func (c Connection) Exchange() Connection {
	c.t.Helper()
	return c.Ask().Answer()
}

// AcknowledgeAtOnce chooses between a bare ACK for the next segment and one that waits to go with data.
func (c Connection) AcknowledgeAtOnce(atOnce bool) Connection {
	value := 0
	if atOnce {
		value = 1
	}
	for _, end := range []*net.TCPConn{c.Client, c.Server} {
		raw, err := end.SyscallConn()
		must(c.t, err)
		must(c.t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_QUICKACK, value) }))
		must(c.t, err)
	}
	return c
}

func (c Connection) Finish() {
	c.Client.Close()
	c.Server.Close()
}

func (c Connection) Abort() {
	must(c.t, c.Client.SetLinger(0))
	c.Finish()
}

// WantReset sends nothing, so the connection must learn of its end unasked.
func WantReset(t *testing.T, who string, c net.Conn) {
	t.Helper()
	must(t, c.SetReadDeadline(time.Now().Add(Patience)))
	if _, err := io.Copy(io.Discard, c); !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.ECONNABORTED) {
		t.Errorf("the %s got %v, want a reset", who, err)
	}
}

func WantSilence(t *testing.T, c net.Conn) {
	t.Helper()
	must(t, c.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want nothing", err)
	}
}

func (c Connection) Send(from, to net.Conn, size int) { Pass(c.t, from, to, strings.Repeat("x", size)) }

// ExchangeDatagrams makes a UDP flow to ClusterPort for each count, with that many questions and answers.
func (n *Network) ExchangeDatagrams(counts ...int) {
	var server *net.UDPConn
	var err error
	n.In(n.PodNS, func() {
		server, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.Pod, PodPort)))
	})
	must(n.T, err)
	defer server.Close()
	must(n.T, server.SetDeadline(time.Now().Add(Patience)))
	// Four answered datagrams are still a lookup. The fifth makes it a conversation.
	for exchanges := 4; exchanges <= 5; exchanges++ {
		client, err := n.Dial(n.ClientNS, "udp", netip.AddrPortFrom(n.Node, ClusterPort), Patience)
		must(n.T, err)
		for range exchanges {
			_, err = client.Write([]byte("question"))
			must(n.T, err)
			_, from, err := server.ReadFrom(nil)
			must(n.T, err)
			_, err = server.WriteTo([]byte("answer"), from)
			must(n.T, err)
		}
	}
}
