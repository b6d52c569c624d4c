package conntrack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Attributes that nl does not name.
const (
	ctaNATSource, ctaNATDestination       = 6, 13
	ctaNATAddr4, ctaNATPorts, ctaNATAddr6 = 1, 3, 4
	ctaNATPort                            = 1

	ctaShiftReply                           = 16
	ctaShiftAt, ctaShiftBefore, ctaShiftNow = 1, 2, 3
)

// ErrEntryLost means that Shift deleted an entry and could not make the new one, so the connection is broken.
var ErrEntryLost = errors.New("the connection's entry was lost")

// Shift has the kernel add to the server's sequence numbers, and take as much off the client's
// acknowledgements, for the rest of the connection. That makes room for bytes that the server never sent.
//
// Only a new entry can be given a shift, so the flow's is replaced by one with the same addresses, mark
// and labels. The caller must hold the flow's packets back meanwhile.
func (t *Table) Shift(ctx context.Context, f *Flow, by uint32) error {
	var old Flow
	var kept []*nl.RtAttr
	err := t.socket.call(ctx, f.request(nl.IPCTNL_MSG_CT_GET), func(message []byte) error {
		if err := old.parse(message); err != nil {
			return err
		}
		kept = attributesToKeep(message[nl.SizeofNfgenmsg:])
		return nil
	})
	if err != nil {
		return err
	}
	if old.ID != f.ID || !old.replaceable() {
		return errors.New("the connection's entry cannot be replaced")
	}
	remove, create := old.request(nl.IPCTNL_MSG_CT_DELETE), old.creation(by, kept)
	remove.AddData(nl.NewRtAttr(nl.CTA_ID, nl.BEUint32Attr(old.ID)))
	// Both go in one write, so that the process cannot die between them.
	if _, err := unix.Write(t.socket.GetFd(), slices.Concat(remove.Serialize(), create.Serialize())); err != nil {
		return err
	}
	// The kernel has answered already, and the caller must learn what it did.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	removeErr := t.socket.await(ctx, remove, nil)
	createErr := t.socket.await(ctx, create, nil)
	if removeErr == nil && createErr != nil {
		return fmt.Errorf("%w: %w", ErrEntryLost, createErr)
	}
	return createErr
}

// CheckShift makes an entry as Shift would, for addresses that nothing uses, and deletes it again.
// So no connection is the first to find out that this kernel cannot do it.
func (t *Table) CheckShift(ctx context.Context) error {
	at := func(last byte) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, last}), 9)
	}
	trial := Flow{Protocol: TCP, Orig: Tuple{at(251), at(252)}, Reply: Tuple{at(253), at(254)}, timeout: 1}
	if _, err := t.Delete(ctx, &trial); err != nil {
		return err
	}
	if err := t.socket.call(ctx, trial.creation(1, nil), nil); err != nil {
		return fmt.Errorf("add an entry to the connection table: %w", err)
	}
	made, err := t.Find(ctx, trial.Orig)
	if err != nil {
		return err
	}
	if _, err := t.Delete(ctx, &made); err != nil {
		return err
	}
	if made.Reply != trial.Reply || made.status&statusShifted == 0 {
		return errors.New("this kernel's connection table cannot shift sequence numbers")
	}
	return nil
}

// replaceable is false if something other than plain NAT works on the entry, such as a helper or IPVS.
func (f *Flow) replaceable() bool {
	const special = statusExpected | statusShifted | statusHelper | statusOffloaded
	plain := f.redirected() == (f.status&statusDestinationNAT != 0) && (f.Reply.Dst != f.Orig.Src) == (f.status&statusSourceNAT != 0)
	return f.Established() && f.zone == 0 && f.status&special == 0 && plain
}

// creation asks for an entry like f's.
func (f *Flow) creation(shift uint32, kept []*nl.RtAttr) *nl.NetlinkRequest {
	request := f.request(nl.IPCTNL_MSG_CT_NEW)
	request.Flags |= unix.NLM_F_CREATE | unix.NLM_F_EXCL
	// The kernel works out the real reply tuple from the translations.
	request.AddData(f.Orig.Reversed().attribute(nl.CTA_TUPLE_REPLY, TCP))
	if !f.Untranslated() {
		request.AddData(translation(ctaNATDestination, f.Reply.Src))
		request.AddData(translation(ctaNATSource, f.Reply.Dst))
	}
	request.AddData(nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(statusSeenReply|statusAssured|statusConfirmed)))
	request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(f.timeout)))

	info := nl.NewRtAttr(nl.CTA_PROTOINFO|unix.NLA_F_NESTED, nil)
	tcp := info.AddRtAttr(nl.CTA_PROTOINFO_TCP|unix.NLA_F_NESTED, nil)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_STATE, []byte{tcpEstablished})
	// The new entry does not know the windows, so it must not call a packet invalid by them.
	const flags = tcpFlagLiberal | tcpFlagSACK
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, []byte{flags, flags})
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, []byte{flags, flags})
	request.AddData(info)

	// The same shift holds before and after its position, or it would end when the numbers wrap round.
	shifts := nl.NewRtAttr(ctaShiftReply|unix.NLA_F_NESTED, nil)
	shifts.AddRtAttr(ctaShiftAt, nl.BEUint32Attr(0))
	shifts.AddRtAttr(ctaShiftBefore, nl.BEUint32Attr(shift))
	shifts.AddRtAttr(ctaShiftNow, nl.BEUint32Attr(shift))
	request.AddData(shifts)
	for _, attribute := range kept {
		request.AddData(attribute)
	}
	return request
}

func translation(kind int, to netip.AddrPort) *nl.RtAttr {
	attribute, addr := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil), ctaNATAddr4
	if to.Addr().Is6() {
		addr = ctaNATAddr6
	}
	attribute.AddRtAttr(addr, to.Addr().AsSlice())
	attribute.AddRtAttr(ctaNATPorts|unix.NLA_F_NESTED, nil).AddRtAttr(ctaNATPort, nl.BEUint16Attr(to.Port()))
	return attribute
}

// attributesToKeep copies what network plugins write on an entry, and route or filter by.
func attributesToKeep(attributes []byte) (kept []*nl.RtAttr) {
	var p parser
	for len(attributes) > 0 {
		kind, value, rest := p.next(attributes)
		if attributes = rest; kind == nl.CTA_MARK || kind == nl.CTA_LABELS {
			kept = append(kept, nl.NewRtAttr(int(kind), slices.Clone(value)))
		}
	}
	return kept
}
