package conntrack

import (
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// stopTracking has the node forward without the table, as an eBPF data plane does.
func (n *network) stopTracking() {
	c := &nftables.Conn{}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "raw"})
	chain := c.AddChain(&nftables.Chain{Name: "test", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw})
	c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Notrack{}}})
	must(n.t, c.Flush())
}

func TestConnectionsThatTheTableLacksAreHidden(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		m, w := n.localMeter(patience), back(n.pod)
		n.connect(at(n.node, clusterPort)).exchange()
		n.stopTracking()
		n.listen(n.clientNS, 443)
		n.connectFrom(n.podNS, at(n.client, 443)).exchange()
		n.connectFrom(n.podNS, at(n.pod, podPort)).exchange()
		read(t, m, w)
		if s := read(t, m, w)[0]; s.Hidden || s.InUse != 1 {
			t.Fatalf("got %+v with only tracked, outgoing and inner connections", s)
		}
		c := n.connect(at(n.pod, podPort)).exchange()
		read(t, m, w)
		if s := read(t, m, w)[0]; !s.Hidden || s.InUse != 2 {
			t.Errorf("got %+v, want it hidden, and both in use", s)
		}
		c.abort()
		if s := await(t, m, w, counts{1, 0, 1}); !s.Hidden {
			t.Errorf("got %+v, want it hidden for good", s)
		}
	})
}

func TestAHiddenConnectionThatHasJustEndedIsFound(t *testing.T) {
	n := newNetwork(t, ipv4)
	n.stopTracking()
	c := n.connect(at(n.pod, podPort)).exchange()
	c.server.Close()
	_, _ = c.client.Read(make([]byte, 1))
	c.client.Close()
	if s := read(t, n.localMeter(patience), back(n.pod))[0]; !s.Hidden || s.InUse != 0 {
		t.Errorf("got %+v, want it hidden, and nothing in use", s)
	}
}

func TestConnectionsThatComeAndGoAreNotHidden(t *testing.T) {
	n := newNetwork(t, ipv4)
	m, done := n.localMeter(patience), make(chan struct{})
	go func() {
		defer close(done)
		enterNamespace(t)
		for i := range 1500 {
			if c := n.connect(at(n.node, uint16(clusterPort+i%2))).exchange(); i%3 == 0 {
				c.abort()
			} else {
				c.server.Close()
				c.client.Close()
			}
		}
	}()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		if s := read(t, m, back(n.pod))[0]; s.Hidden {
			<-done
			t.Fatalf("got %+v", s)
		}
	}
}
