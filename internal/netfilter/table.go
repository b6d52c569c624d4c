// Package netfilter has the agent's tools for packets: tables of rules that end with the process,
// a queue that brings packets to it, and TCP segments to read, edit and send.
package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	callLimit = 5 * time.Second
	// orderMark is on the agent's orders. It takes a capability to mark a packet.
	orderMark = 0x6e610000
	// OrderAt is where an order's own bytes start, counted from its UDP header.
	OrderAt = 8 + uint32(len(OrderKind{}))
	// ownedTable is NFT_TABLE_F_OWNER.
	ownedTable = 2
)

// Table is an nftables table for both IP families. The kernel removes it when the process ends.
// Before Linux 5.12 it cannot, so a rule that acts on packets must depend on a set whose elements expire.
//
// Such elements are renewed by orders: datagrams on loopback, which a rule carries out and drops. A
// transaction makes every iptables-restore that is under way start again, and at a few a second,
// kube-proxy's might never end.
type Table struct {
	// Conn collects changes until Commit.
	*nftables.Conn
	table  *nftables.Table
	socket *netlink.Conn
	orders int
	sets   uint32
}

// OrderKind starts an order, and tells it from those of other rules and tables.
type OrderKind [4]byte

// OpenTable adds an empty table to the calling thread's network namespace.
func OpenTable(name string) (*Table, error) { return open(name, true) }

// OpenLastingTable is for one that stays after Leave and the end of the process.
func OpenLastingTable(name string) (*Table, error) { return open(name, false) }

func open(name string, owned bool) (t *Table, err error) {
	t = &Table{table: &nftables.Table{Family: nftables.TableFamilyINet, Name: name}}
	if t.orders, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return nil, err
	}
	t.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		t.socket = socket
		return socket.SetDeadline(time.Now().Add(callLimit))
	}))
	if err != nil {
		unix.Close(t.orders)
		return nil, t.explain(err)
	}
	if !owned || t.addOwned() != nil {
		// An agent that died may have left its own.
		t.DelTable(t.AddTable(t.table))
		t.AddTable(t.table)
	}
	if err := errors.Join(t.explain(unix.SetsockoptInt(t.orders, unix.SOL_SOCKET, unix.SO_MARK, orderMark)), t.Commit()); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// addOwned sends the flag that the library cannot.
func (t *Table) addOwned() error {
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(t.table.Name + "\x00")},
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
	if _, err := t.socket.SendMessages([]netlink.Message{batch(unix.NFNL_MSG_BATCH_BEGIN), add, batch(unix.NFNL_MSG_BATCH_END)}); err != nil {
		return err
	}
	_, err = t.socket.Receive()
	return err
}

func (t *Table) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("use the nftables table %s (needs CAP_NET_ADMIN and the kernel's nf_tables modules): %w", t.table.Name, err)
}

// Chain adds one to a hook.
func (t *Table) Chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	return t.AddChain(&nftables.Chain{Name: name, Table: t.table, Type: kind, Hooknum: hook, Priority: &priority})
}

// Set adds one with keys of these parts. With a timeout, rules fill it and its elements expire.
func (t *Table) Set(name string, timeout time.Duration, parts ...nftables.SetDatatype) *nftables.Set {
	t.sets++ // or the library counts the IDs up, with no lock
	set := &nftables.Set{Table: t.table, ID: t.sets, Name: name, KeyType: parts[0], Dynamic: timeout > 0, HasTimeout: timeout > 0, Timeout: timeout}
	if len(parts) > 1 {
		set.KeyType = nftables.MustConcatSetType(parts...)
	}
	_ = t.AddSet(set, nil) // it fails only for an anonymous set, or for elements
	return set
}

// Rule adds one to the end of a chain.
func (t *Table) Rule(chain *nftables.Chain, parts ...[]expr.Any) {
	t.AddRule(&nftables.Rule{Table: t.table, Chain: chain, Exprs: slices.Concat(parts...)})
}

// OnOrder adds the rule for one kind of order to a chain on the output hook.
func (t *Table) OnOrder(chain *nftables.Chain, kind OrderKind, do ...[]expr.Any) {
	t.Rule(chain, MetaIs(expr.MetaKeyMARK, binary.NativeEndian.AppendUint32(nil, orderMark)...), MetaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP),
		Load(0, expr.PayloadBaseTransportHeader, OrderAt-uint32(len(kind)), uint32(len(kind))), Is(kind[:]...), slices.Concat(do...), Verdict(expr.VerdictDrop))
}

// Commit makes the changes so far, all or none.
func (t *Table) Commit() error {
	return t.explain(errors.Join(t.socket.SetDeadline(time.Now().Add(callLimit)), t.Flush()))
}

// Elements reads a set.
func (t *Table) Elements(set *nftables.Set) ([]nftables.SetElement, error) {
	if err := t.socket.SetDeadline(time.Now().Add(callLimit)); err != nil {
		return nil, err
	}
	elements, err := t.GetSetElements(set)
	return elements, t.explain(err)
}

// Order returns once the rule for its kind has run.
func (t *Table) Order(kind OrderKind, data []byte) error {
	const discardPort = 9
	switch err := unix.Sendto(t.orders, append(kind[:], data...), 0, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: discardPort}); {
	case errors.Is(err, unix.EPERM): // dropped, as the rule's last step
		return nil
	case err == nil:
		return fmt.Errorf("the nftables table %s is gone or full", t.table.Name)
	default:
		return t.explain(err)
	}
}

// Close removes the table. It leaves errors be, as one that stays does nothing once its elements have expired.
func (t *Table) Close() {
	t.DelTable(t.table)
	_ = t.Commit()
	t.Leave()
}

// Leave closes the connection to the kernel.
func (t *Table) Leave() {
	_ = t.CloseLasting()
	unix.Close(t.orders)
}
