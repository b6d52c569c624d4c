package hook

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKubeletsCallComesToTheAgentWithItsAddress(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		loopback := netip.IPv6Loopback()
		if n.Pod.Is4() {
			loopback = netip.MustParseAddr("127.0.0.1")
		}
		agent, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, testnet.PodPort)))
		must(t, err)
		defer agent.Close()
		call := func(to netip.Addr) (client, accepted net.Conn) {
			client, err := n.Dial(n.NodeNS, "tcp", netip.AddrPortFrom(to, testnet.PodPort), testnet.Patience)
			must(t, errors.Join(err, agent.SetDeadline(time.Now().Add(testnet.Patience))))
			accepted, err = agent.Accept()
			must(t, err)
			return client, accepted
		}
		remove, err := Redirect(testnet.PodPort)
		must(t, err)
		// The node's own address is that of a pod on the host's network.
		for to, want := range map[netip.Addr]netip.Addr{n.Pod: n.Pod, n.Node: n.Node, loopback: {}} {
			if _, accepted := call(to); dialled(accepted) != want {
				t.Errorf("a call to %s seems to be for %s", to, dialled(accepted))
			}
		}

		pod := netip.AddrPortFrom(n.Pod, testnet.PodPort)
		n.Connect(pod).Exchange() // only the node's own calls are redirected
		client, accepted := call(n.Pod)
		go func() {
			if server, err := n.Listeners[testnet.PodPort].Accept(); err == nil {
				_, _ = io.Copy(server, server)
				_ = server.Close()
			}
		}()
		_, err = io.WriteString(client, "echo")
		must(t, errors.Join(err, client.(*net.TCPConn).CloseWrite(), client.SetDeadline(time.Now().Add(testnet.Patience))))
		relay(t.Context(), accepted, pod)
		if got, err := io.ReadAll(client); string(got) != "echo" {
			t.Errorf("the relayed connection gave %q, %v", got, err)
		}

		remove()
		if _, err := n.Dial(n.NodeNS, "tcp", netip.AddrPortFrom(n.Node, testnet.PodPort), testnet.Patience); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("without the rule, got %v", err)
		}
	})
}
