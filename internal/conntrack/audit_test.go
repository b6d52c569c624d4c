package conntrack

import (
	"testing"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func TestConnectionsThatTheTableLacksAreHidden(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := localMeter(n, testnet.Patience), back(n.Pod)
		n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
		n.StopTracking()
		n.Listen(n.ClientNS, 443)
		n.ConnectFrom(n.PodNS, at(n.Client, 443)).Exchange()
		n.ConnectFrom(n.PodNS, at(n.Pod, testnet.PodPort)).Exchange()
		read(t, m, w)
		if s := read(t, m, w)[0]; s.Hidden || s.InUse != 1 {
			t.Fatalf("got %+v with only tracked, outgoing and inner connections", s)
		}
		c := n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
		read(t, m, w)
		if s := read(t, m, w)[0]; !s.Hidden || s.InUse != 2 {
			t.Errorf("got %+v, want it hidden, and both in use", s)
		}
		c.Abort()
		if s := await(t, m, w, counts{1, 0, 1}); !s.Hidden {
			t.Errorf("got %+v, want it hidden for good", s)
		}
	})
}

func TestAHiddenConnectionThatHasJustEndedIsFound(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	n.StopTracking()
	c := n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	c.Server.Close()
	_, _ = c.Client.Read(make([]byte, 1))
	c.Client.Close()
	if s := read(t, localMeter(n, testnet.Patience), back(n.Pod))[0]; !s.Hidden || s.InUse != 0 {
		t.Errorf("got %+v, want it hidden, and nothing in use", s)
	}
}

func TestConnectionsThatComeAndGoAreNotHidden(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m, done := localMeter(n, testnet.Patience), make(chan struct{})
	go func() {
		defer close(done)
		testnet.EnterNamespace(t)
		for i := range 1500 {
			if c := n.Connect(at(n.Node, uint16(testnet.ClusterPort+i%2))).Exchange(); i%3 == 0 {
				c.Abort()
			} else {
				c.Server.Close()
				c.Client.Close()
			}
		}
	}()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		if s := read(t, m, back(n.Pod))[0]; s.Hidden {
			<-done
			t.Fatalf("got %+v", s)
		}
	}
}
