package conntrack

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// mostFilters keeps filtering the cheaper way: the kernel walks the whole table for each.
	mostFilters = 6
	// worthFiltering is the size below which a table is read whole in a few milliseconds.
	worthFiltering = 10_000
)

// Attributes and flags that nl does not name.
const (
	ctaFilter                                           = 25
	filterSrcAddr, filterDstAddr                        = 0x1, 0x2
	filterProtocol, filterSrcPort, filterDstPort uint32 = 0x8, 0x10, 0x20
)

// end is one of the three places in a flow where an entrance can stand.
type end uint8

const (
	origDst end = iota
	replySrc
	origSrc // of a flow that was recorded the wrong way round
)

// filter asks the kernel for the flows with one IPv4 address, or else one port, at one end.
// It never names an IPv6 address, which kernels compare wrongly, nor a NAT status, which IPVS does not set.
type filter struct {
	end      end
	is6      bool
	addr     netip.Addr
	port     uint16
	protocol Protocol
}

// filtersFor returns filters that let every flow of the watches through, or none if that takes too many.
func filtersFor(watches []Watch) []filter {
	var all []filter
	for _, w := range watches {
		var own []filter
		switch addr := w.Addr.Unmap(); {
		case w.Side > Back:
			return nil
		case addr.Is4():
			own = []filter{{addr: addr}}
		case w.Port == 0 || w.Protocol == AnyProtocol:
			return nil
		case addr.Is6():
			own = []filter{{is6: true, port: w.Port, protocol: w.Protocol}}
		default:
			own = []filter{{port: w.Port, protocol: w.Protocol}, {is6: true, port: w.Port, protocol: w.Protocol}}
		}
		for _, f := range own {
			for _, f.end = range []end{[...]end{Front: origDst, Back: replySrc}[w.Side], origSrc} {
				if !slices.Contains(all, f) {
					all = append(all, f)
				}
			}
		}
		if len(all) > mostFilters {
			return nil
		}
	}
	return all
}

func (c filter) admits(f *Flow) bool {
	at := [...]netip.AddrPort{origDst: f.Orig.Dst, replySrc: f.Reply.Src, origSrc: f.Orig.Src}[c.end]
	if c.addr.IsValid() {
		return at.Addr() == c.addr
	}
	return f.is6() == c.is6 && f.Protocol == c.protocol && at.Port() == c.port
}

func (c filter) request() *nl.NetlinkRequest {
	family, kind, direction := uint8(unix.AF_INET), nl.CTA_TUPLE_ORIG, 1
	if c.is6 {
		family = unix.AF_INET6
	}
	if c.end == replySrc {
		kind, direction = nl.CTA_TUPLE_REPLY, 2
	}
	addrKind, addrFlag, portKind, portFlag := nl.CTA_IP_V4_SRC, uint32(filterSrcAddr), nl.CTA_PROTO_SRC_PORT, filterSrcPort
	if c.end == origDst {
		addrKind, addrFlag, portKind, portFlag = nl.CTA_IP_V4_DST, filterDstAddr, nl.CTA_PROTO_DST_PORT, filterDstPort
	}
	values, flags := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil), addrFlag
	if c.addr.IsValid() {
		values.AddRtAttr(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nil).AddRtAttr(addrKind, c.addr.AsSlice())
	} else {
		ports := values.AddRtAttr(nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, nil)
		ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{byte(c.protocol)})
		ports.AddRtAttr(portKind, nl.BEUint16Attr(c.port))
		flags = filterProtocol | portFlag
	}
	fields := nl.NewRtAttr(ctaFilter|unix.NLA_F_NESTED, nil)
	fields.AddRtAttr(direction, nl.Uint32Attr(flags))
	request := tableRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, family)
	request.AddData(values)
	request.AddData(fields)
	return request
}

// errFilterIgnored is how a kernel before 5.8 answers.
var errFilterIgnored = errors.New("the kernel does not filter")

// scanFiltered visits each flow that any of the filters admits, once.
func scanFiltered(ctx context.Context, filters []filter, visit func(f *Flow, now time.Time) error) error {
	for i, c := range filters {
		_, err := dump(ctx, c.request(), func(f *Flow, now time.Time) error {
			switch {
			case !c.admits(f):
				return errFilterIgnored
			case slices.ContainsFunc(filters[:i], func(earlier filter) bool { return earlier.admits(f) }):
				return nil
			}
			return visit(f, now)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
