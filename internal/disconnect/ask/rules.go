package ask

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	tableName = "nodeagent-ask"
	// lease is how long a connection's packets go on being queued if the agent does not say so again.
	lease = 500 * time.Millisecond
	// beforeTracking is ahead of the raw table, so that a queued packet has no entry in the connection table yet.
	beforeTracking = -310
)

// rules queue the packets of the connections in two sets, one for each IP family.
type rules struct{ *netfilter.Table }

func openRules(queue *netfilter.Queue) (*rules, error) {
	t, err := netfilter.OpenTable(tableName)
	if err != nil {
		return nil, err
	}
	incoming := t.Chain("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeTracking)
	outgoing := t.Chain("output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeTracking)
	// What comes in on loopback has been seen going out.
	t.Rule(incoming, netfilter.FromLoopback(), netfilter.Verdict(expr.VerdictAccept))
	for _, f := range netfilter.Families {
		set := t.Set(f.Name, lease, f.Addr, f.Addr, nftables.TypeInetService, nftables.TypeInetService)
		for _, chain := range []*nftables.Chain{incoming, outgoing} {
			t.Rule(chain, netfilter.MetaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), f.Tuple(), netfilter.In(set), queue.Target())
		}
		// An order has a key for each direction of the connection.
		key := func(i uint32) []expr.Any {
			return netfilter.Load(0, expr.PayloadBaseTransportHeader, netfilter.OrderAt+i*set.KeyType.Bytes, set.KeyType.Bytes)
		}
		for _, operation := range []uint32{netfilter.AddOrRenew, netfilter.Remove} {
			t.OnOrder(outgoing, orderKind(f, operation), key(0), netfilter.Change(set, operation), key(1), netfilter.Change(set, operation))
		}
	}
	if err := t.Commit(); err != nil {
		t.Close()
		return nil, err
	}
	return &rules{t}, nil
}

func orderKind(f netfilter.Family, operation uint32) netfilter.OrderKind {
	return netfilter.OrderKind{'a', 's', f.Protocol, byte(operation)}
}

// queue has the flow's packets queued for one more lease.
func (r *rules) queue(f *conntrack.Flow) error { return r.order(netfilter.AddOrRenew, f) }

// release ends the lease early.
func (r *rules) release(f *conntrack.Flow) { _ = r.order(netfilter.Remove, f) }

func (r *rules) order(operation uint32, f *conntrack.Flow) error {
	var keys []byte
	for _, t := range []conntrack.Tuple{f.Orig, f.Reply} {
		keys = slices.Concat(keys, t.Src.Addr().AsSlice(), t.Dst.Addr().AsSlice(), netfilter.PortKey(t.Src.Port()), netfilter.PortKey(t.Dst.Port()))
	}
	return r.Order(orderKind(netfilter.Families[netfilter.FamilyOf(f.Orig.Src.Addr())], operation), keys)
}
