package healthcheck

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	tableName = "nodeagent-checks"
	// lease is how long the rules work on if the agent hangs.
	lease = time.Second
	// beforeNAT lies after connection tracking, and beforeFilter ahead of kube-proxy's rules.
	beforeNAT, beforeFilter = -150, -10

	unavailable = "HTTP/1.1 503 Service Unavailable\r\nServer: nodeagent\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)

var stillAlive = netfilter.OrderKind{'l', 'i', 'v', 'e'}

// gate is the rules, and the answers to the requests that they queue.
type gate struct {
	table                    *netfilter.Table
	refused, checked, spared byFamily
	queue                    *netfilter.Queue
	sender                   *netfilter.Sender
	entries                  *conntrack.Table
	stop                     context.CancelFunc
	renewing                 sync.WaitGroup
	answered                 atomic.Int64

	// mu is held while a packet is looked at, so the lease is renewed only while that goes on.
	mu    sync.Mutex
	ports map[netip.AddrPort]Port
	// checkers are the addresses whose checks have been answered, up to mostCheckers.
	checkers map[netip.Addr]bool
}

func openGate() (*gate, error) {
	g := &gate{checkers: map[netip.Addr]bool{}}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	var errs [4]error
	g.sender, errs[0] = netfilter.OpenSender()
	g.entries, errs[1] = conntrack.OpenTable()
	g.queue, errs[2] = netfilter.OpenQueue(g.look)
	g.table, errs[3] = netfilter.OpenTable(tableName)
	err := errors.Join(errs[:]...)
	if err == nil {
		err = errors.Join(g.addRules(), g.table.Order(stillAlive, nil))
	}
	if err != nil {
		g.close()
		return nil, err
	}
	g.renewing.Go(func() {
		for step.Pause(ctx, nil, lease/4) {
			g.mu.Lock()
			_ = g.table.Order(stillAlive, nil) // the traffic shows if the rules have gone
			g.mu.Unlock()
		}
	})
	return g, nil
}

func (g *gate) addRules() error {
	t := g.table
	alive := t.Set("alive", lease, nftables.TypeMark)
	key := netfilter.Constant(0, 0, 0, 0)
	t.OnOrder(t.Chain("orders", nftables.ChainTypeFilter, nftables.ChainHookOutput, *nftables.ChainPriorityRaw), stillAlive, key, netfilter.Change(alive, netfilter.AddOrRenew))

	incoming, delivered := fromOutside(t, "prerouting", nftables.ChainHookPrerouting, beforeNAT), deliveredChains(t)
	// With its handshake, a connection's first request is among its first seven packets.
	amongFirst := append(netfilter.Tracked(expr.CtKeyPKTS), netfilter.MaskedIs(binary.NativeEndian.AppendUint64(nil, ^uint64(7)), make([]byte, 8))...)
	fromClient := append(netfilter.Tracked(expr.CtKeyDIRECTION), netfilter.Is(0)...)
	for i, f := range netfilter.Families {
		g.refused[i] = t.Set("refused-"+f.Name, 0, f.Addr, nftables.TypeInetService)
		g.checked[i] = t.Set("checked-"+f.Name, 0, f.Addr, nftables.TypeInetService)
		g.spared[i] = t.Set("spared-"+f.Name, 0, f.Addr)
		// A reset that overtook the queued data would make the server lose it.
		for _, flag := range []byte{netfilter.PSH, netfilter.RST} {
			t.Rule(incoming, netfilter.TCPFlagsAre(flag, flag), amongFirst, fromClient,
				f.Dialled(), netfilter.In(g.checked[i]), key, netfilter.In(alive), g.queue.Target())
		}
		for _, chain := range delivered {
			t.Rule(chain, f.Source(), netfilter.In(g.spared[i]), netfilter.Verdict(expr.VerdictAccept))
			refuse(t, chain, f.Dialled(), netfilter.In(g.refused[i]), key, netfilter.In(alive))
		}
	}
	return t.Commit()
}

func fromOutside(t *netfilter.Table, name string, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	chain := t.Chain(name, nftables.ChainTypeFilter, hook, priority)
	t.Rule(chain, netfilter.FromLoopback(), netfilter.Verdict(expr.VerdictAccept))
	return chain
}

func deliveredChains(t *netfilter.Table) []*nftables.Chain {
	return []*nftables.Chain{fromOutside(t, "input", nftables.ChainHookInput, beforeFilter), fromOutside(t, "forward", nftables.ChainHookForward, beforeFilter)}
}

func refuse(t *netfilter.Table, chain *nftables.Chain, matches ...[]expr.Any) {
	t.Rule(chain, netfilter.TCPFlagsAre(netfilter.SYN|netfilter.ACK, netfilter.SYN), slices.Concat(matches...), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
}

// addresses gives a port that names no address each of the node's.
func (w Wanted) addresses() (refused, checked map[netip.AddrPort]Port, err error) {
	own, err := conntrack.OwnAddresses()
	refused, checked = map[netip.AddrPort]Port{}, map[netip.AddrPort]Port{}
	spread := func(port Port, to map[netip.AddrPort]Port) {
		if port.Addr.IsValid() {
			to[netip.AddrPortFrom(port.Addr.Unmap(), port.Port)] = port
			return
		}
		for addr := range own {
			if addr.IsGlobalUnicast() {
				to[netip.AddrPortFrom(addr, port.Port)] = port
			}
		}
	}
	for _, entrance := range w.Refused {
		spread(Port{Entrance: entrance}, refused)
	}
	for _, port := range w.Checked {
		spread(port, checked)
	}
	return refused, checked, err
}

func (g *gate) set(wanted Wanted) error {
	refused, checked, err := wanted.addresses()
	if err != nil {
		return err
	}
	g.mu.Lock()
	g.ports = checked
	g.mu.Unlock()
	t := g.table
	return errors.Join(fillAddrs(t, g.spared, wanted.Spared), fill(t, g.refused, refused), fill(t, g.checked, checked), t.Commit())
}

// byFamily has a set for each of netfilter.Families.
type byFamily [len(netfilter.Families)]*nftables.Set

func fillAddrs(t *netfilter.Table, sets byFamily, addrs []netip.Addr) (err error) {
	for _, set := range sets {
		t.FlushSet(set)
	}
	for _, addr := range addrs {
		err = errors.Join(err, t.SetAddElements(sets[netfilter.FamilyOf(addr)], []nftables.SetElement{{Key: addr.AsSlice()}}))
	}
	return err
}

func fill(t *netfilter.Table, sets byFamily, ports map[netip.AddrPort]Port) (err error) {
	var elements [len(sets)][]nftables.SetElement
	for to := range ports {
		family := netfilter.FamilyOf(to.Addr())
		elements[family] = append(elements[family], nftables.SetElement{Key: netfilter.DialledKey(to)})
	}
	for i, set := range sets {
		t.FlushSet(set)
		// One message holds at most 64 KiB.
		for some := range slices.Chunk(elements[i], 1000) {
			err = errors.Join(err, t.SetAddElements(set, some))
		}
	}
	return err
}

// look answers a health check in the server's name. The request becomes a reset for the server.
func (g *gate) look(b []byte) (edited []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p, ok := netfilter.ParsePacket(b)
	port, watched := g.ports[p.Dst]
	if !ok || !watched || port.Insiders != nil && port.Insiders.Has(p.Src.Addr()) || !isCheck(p.Data(), port.ProbePaths) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lease)
	defer cancel()
	// Later in a connection, the same bytes could be part of a body.
	f, err := g.entries.Find(ctx, p.Tuple)
	if err != nil || !f.HasSentOnly(p.Size()) {
		return nil
	}
	if g.sender.Send(netfilter.NewPacket(f.Reply, p.Ack, p.End(), netfilter.ACK|netfilter.PSH|netfilter.FIN, []byte(unavailable))) != nil {
		return nil
	}
	// Without its entry the check is no traffic to the drain. The packet in hand is still translated by it.
	_, _ = g.entries.Delete(ctx, &f)
	if g.answered.Add(1); len(g.checkers) < mostCheckers {
		g.checkers[p.Src.Addr()] = true
	}
	p.SetData(nil)
	p.Flags = netfilter.RST | netfilter.ACK
	return p.Seal()
}

func (g *gate) close() {
	g.stop()
	g.renewing.Wait()
	if g.table != nil && g.ports != nil {
		// A packet that is still queued when its chain goes is dropped.
		_ = errors.Join(fill(g.table, g.checked, nil), g.table.Commit())
		time.Sleep(20 * time.Millisecond)
	}
	if g.table != nil {
		g.table.Close()
	}
	if g.queue != nil {
		g.queue.Close()
	}
	if g.entries != nil {
		g.entries.Close()
	}
	if g.sender != nil {
		g.sender.Close()
	}
}
