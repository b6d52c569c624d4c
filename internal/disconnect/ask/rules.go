package ask

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	tableName = "nodeagent-ask"
	// lease is how long a connection's packets go on being queued if the agent does not say so again.
	lease = 500 * time.Millisecond
	// beforeTracking is ahead of the raw table, so that a queued packet has no entry in the connection table yet.
	beforeTracking = -310
	// orderMark is on the agent's orders. It takes a capability to mark a packet.
	orderMark = 0x6e610000
	// The kernel's numbers for NFT_TABLE_F_OWNER, NFT_DYNSET_OP_DELETE and NFQ_FLAG_BYPASS.
	ownedTable, deleteElement, bypassIfUnbound = 2, 2, 1
)

// rules queue the packets of the connections in two sets, one for each IP family.
//
// The agent changes the sets by orders: datagrams on loopback, which a rule carries out and drops. An
// nftables transaction would make every iptables-restore that is under way start again, and at a few
// a second, kube-proxy's might never end.
type rules struct {
	conn   *nftables.Conn
	socket *netlink.Conn
	table  *nftables.Table
	orders int
}

type family struct {
	set      string
	protocol byte
	addr     nftables.SetDatatype
	// addrsAt is where the IP header has the source, which the destination follows.
	addrsAt uint32
}

var families = []family{{"ipv4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12}, {"ipv6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8}}

func openRules(queue uint16) (r *rules, err error) {
	r = &rules{table: &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}}
	if r.orders, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return nil, err
	}
	r.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		r.socket = socket
		return socket.SetDeadline(time.Now().Add(callLimit))
	}))
	if err != nil {
		unix.Close(r.orders)
		return nil, err
	}
	if err := errors.Join(unix.SetsockoptInt(r.orders, unix.SOL_SOCKET, unix.SO_MARK, orderMark), r.install(queue)); err != nil {
		r.close()
		return nil, fmt.Errorf("add the nftables table %s (needs CAP_NET_ADMIN, nft_compat and xt_NFQUEUE): %w", tableName, err)
	}
	return r, nil
}

func (r *rules) install(queue uint16) error {
	if r.addOwnedTable() != nil {
		// Before Linux 5.12 a table cannot have an owner, so an agent that died may have left its empty one.
		r.conn.DelTable(r.conn.AddTable(r.table))
		r.conn.AddTable(r.table)
	}
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return r.conn.AddChain(&nftables.Chain{Name: name, Table: r.table, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityRef(beforeTracking)})
	}
	incoming, outgoing := chain("prerouting", nftables.ChainHookPrerouting), chain("output", nftables.ChainHookOutput)
	add := func(chain *nftables.Chain, parts ...[]expr.Any) {
		r.conn.AddRule(&nftables.Rule{Table: r.table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
	// What comes in on loopback has been seen going out.
	add(incoming, metaIs(expr.MetaKeyIIF, binary.NativeEndian.AppendUint32(nil, 1)), []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}})
	for _, f := range families {
		set := &nftables.Set{
			ID:    uint32(f.protocol), // or the library counts one up, with no lock
			Table: r.table, Name: f.set, Dynamic: true, HasTimeout: true, Timeout: lease,
			KeyType: nftables.MustConcatSetType(f.addr, f.addr, nftables.TypeInetService, nftables.TypeInetService),
		}
		if err := r.conn.AddSet(set, nil); err != nil {
			return err
		}
		add(incoming, f.queueMembers(set, queue))
		add(outgoing, f.queueMembers(set, queue))
		add(outgoing, f.carryOut(unix.NFT_DYNSET_OP_UPDATE, set))
		add(outgoing, f.carryOut(deleteElement, set))
	}
	return r.conn.Flush()
}

// addOwnedTable adds a table that the kernel removes with the socket. The library cannot send that flag.
func (r *rules) addOwnedTable() error {
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(tableName + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, ownedTable)},
	})
	if err != nil {
		return err
	}
	batch := func(edge netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: edge, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	add := netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Acknowledge | netlink.Create},
		Data:   append([]byte{unix.NFPROTO_INET, 0, 0, 0}, attributes...),
	}
	if _, err := r.socket.SendMessages([]netlink.Message{batch(unix.NFNL_MSG_BATCH_BEGIN), add, batch(unix.NFNL_MSG_BATCH_END)}); err != nil {
		return err
	}
	_, err = r.socket.Receive()
	return err
}

func metaIs(key expr.MetaKey, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: unix.NFT_REG_1}, &expr.Cmp{Register: unix.NFT_REG_1, Data: value}}
}

func loadPayload(register uint32, base expr.PayloadBase, offset, size uint32) expr.Any {
	return &expr.Payload{DestRegister: unix.NFT_REG32_00 + register, Base: base, Offset: offset, Len: size}
}

// queueMembers uses the NFQUEUE target of x_tables, which more kernels have than nftables' own.
func (f family) queueMembers(set *nftables.Set, queue uint16) []expr.Any {
	words := f.addr.Bytes / 4
	target := make(xt.Unknown, 8)
	for i, value := range []uint16{queue, 1, bypassIfUnbound} {
		binary.NativeEndian.PutUint16(target[2*i:], value)
	}
	return slices.Concat(metaIs(expr.MetaKeyNFPROTO, []byte{f.protocol}), metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP}), []expr.Any{
		loadPayload(0, expr.PayloadBaseNetworkHeader, f.addrsAt, f.addr.Bytes),
		loadPayload(words, expr.PayloadBaseNetworkHeader, f.addrsAt+f.addr.Bytes, f.addr.Bytes),
		loadPayload(2*words, expr.PayloadBaseTransportHeader, 0, 2),
		loadPayload(2*words+1, expr.PayloadBaseTransportHeader, 2, 2),
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: set.Name, SetID: set.ID},
		&expr.Target{Name: "NFQUEUE", Rev: 3, Info: &target},
	})
}

// carryOut is the rule for one kind of order. An order has its family and operation in four bytes, and
// then a key for each direction of the connection.
func (f family) carryOut(operation uint32, set *nftables.Set) []expr.Any {
	const udpHeader = 8
	rule := slices.Concat(metaIs(expr.MetaKeyMARK, binary.NativeEndian.AppendUint32(nil, orderMark)), metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_UDP}))
	rule = append(rule, loadPayload(0, expr.PayloadBaseTransportHeader, udpHeader, 4), &expr.Cmp{Register: unix.NFT_REG32_00, Data: f.orderHeader(operation)})
	for i := range uint32(2) {
		rule = append(rule,
			loadPayload(0, expr.PayloadBaseTransportHeader, udpHeader+4+i*set.KeyType.Bytes, set.KeyType.Bytes),
			&expr.Dynset{SrcRegKey: unix.NFT_REG32_00, SetName: set.Name, SetID: set.ID, Operation: operation})
	}
	return append(rule, &expr.Verdict{Kind: expr.VerdictDrop})
}

func (f family) orderHeader(operation uint32) []byte {
	return []byte{'n', 'a', f.protocol, byte(operation)}
}

// queue has the flow's packets queued for one more lease.
func (r *rules) queue(f *conntrack.Flow) error { return r.order(unix.NFT_DYNSET_OP_UPDATE, f) }

// release ends the lease early.
func (r *rules) release(f *conntrack.Flow) { _ = r.order(deleteElement, f) }

func (r *rules) order(operation uint32, f *conntrack.Flow) error {
	order := families[0].orderHeader(operation)
	if f.Orig.Src.Addr().Is6() {
		order = families[1].orderHeader(operation)
	}
	for _, t := range []conntrack.Tuple{f.Orig, f.Reply} {
		order = append(append(order, t.Src.Addr().AsSlice()...), t.Dst.Addr().AsSlice()...)
		order = binary.BigEndian.AppendUint32(order, uint32(t.Src.Port())<<16)
		order = binary.BigEndian.AppendUint32(order, uint32(t.Dst.Port())<<16)
	}
	const discardPort = 9
	switch err := unix.Sendto(r.orders, order, 0, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: discardPort}); {
	case errors.Is(err, unix.EPERM): // dropped, as the rule's last step
		return nil
	case err == nil:
		return fmt.Errorf("the nftables table %s is gone or full", tableName)
	default:
		return fmt.Errorf("change the nftables table %s: %w", tableName, err)
	}
}

// close leaves errors be, as a table that stays matches nothing once the leases have run out.
func (r *rules) close() {
	_ = r.socket.SetDeadline(time.Now().Add(callLimit))
	r.conn.DelTable(r.table)
	_ = r.conn.Flush()
	_ = r.conn.CloseLasting()
	unix.Close(r.orders)
}
