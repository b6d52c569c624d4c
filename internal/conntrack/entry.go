package conntrack

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Table reads and deletes single entries. It is for one goroutine.
type Table struct{ socket *socket }

// OpenTable opens the table of the calling thread's network namespace.
func OpenTable() (*Table, error) {
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	return &Table{s}, nil
}

// Close releases the netlink socket.
func (t *Table) Close() { t.socket.Close() }

// Delete removes the flow's entry, and reports whether it was still there.
func (t *Table) Delete(ctx context.Context, f *Flow) (bool, error) {
	// The kernel takes a request without a tuple as an order to flush the table.
	if !f.Orig.valid() {
		return false, errors.New("refusing to delete a flow that has no addresses")
	}
	request := f.request(nl.IPCTNL_MSG_CT_DELETE)
	if f.ID != 0 {
		request.AddData(nl.NewRtAttr(nl.CTA_ID, nl.BEUint32Attr(f.ID)))
	}
	switch err := t.socket.call(ctx, request, nil); {
	case errors.Is(err, unix.ENOENT):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("delete the flow from %s to %s: %w", f.Orig.Src, f.Orig.Dst, err)
	}
	return true, nil
}

// Find reads the TCP flow that a client's packet belongs to.
func (t *Table) Find(ctx context.Context, sent Tuple) (f Flow, err error) {
	err = t.socket.call(ctx, (&Flow{Orig: sent, Protocol: TCP}).request(nl.IPCTNL_MSG_CT_GET), f.parse)
	return f, err
}

// Query asks for one flow. It is made once, as a followed flow is read a thousand times a second.
type Query struct {
	message      []byte
	sequence, id uint32
}

// Query is for Table.Read.
func (f *Flow) Query() Query {
	request := f.request(nl.IPCTNL_MSG_CT_GET)
	request.Flags &^= unix.NLM_F_ACK // the one answer is the entry or an error
	return Query{request.Serialize(), request.Seq, f.ID}
}

// Read reads one flow afresh, and reports whether it is still there.
func (t *Table) Read(ctx context.Context, query Query, fresh *Flow) (bool, error) {
	if _, err := unix.Write(t.socket.GetFd(), query.message); err != nil {
		return false, err
	}
	batch, err := t.socket.receive(ctx)
	if err != nil {
		return false, err
	}
	fresh.ID = 0
	if _, err = visitBatch(batch, query.sequence, fresh.parse); errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil && fresh.ID == query.id, err
}

// request names the flow's entry.
func (f *Flow) request(message int) *nl.NetlinkRequest {
	family := uint8(unix.AF_INET)
	if f.is6() {
		family = unix.AF_INET6
	}
	request := tableRequest(message, unix.NLM_F_ACK, family)
	request.AddData(f.Orig.attribute(nl.CTA_TUPLE_ORIG, f.Protocol))
	if f.zone != 0 {
		request.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(f.zone)))
	}
	return request
}

func (t Tuple) attribute(kind int, protocol Protocol) *nl.RtAttr {
	src, dst := nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if t.Src.Addr().Is6() {
		src, dst = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	attribute := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
	addrs := attribute.AddRtAttr(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nil)
	addrs.AddRtAttr(src, t.Src.Addr().AsSlice())
	addrs.AddRtAttr(dst, t.Dst.Addr().AsSlice())
	ports := attribute.AddRtAttr(nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{byte(protocol)})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(t.Src.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(t.Dst.Port()))
	return attribute
}
