package netfilter

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The parts of rules. A key is built in registers of four bytes from the first on, and each part of it is padded to that.
const first = unix.NFT_REG32_00

// Family is IPv4 or IPv6.
type Family struct {
	Name     string
	Protocol byte
	Addr     nftables.SetDatatype
	// sourceAt is where the IP header has the source, which the destination follows.
	sourceAt uint32
}

// Families are the two.
var Families = [...]Family{
	{"ipv4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12},
	{"ipv6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8},
}

// FamilyOf returns an index of Families.
func FamilyOf(addr netip.Addr) int {
	if addr.Is4() {
		return 0
	}
	return 1
}

// Tuple loads a packet's source, destination and two ports.
func (f Family) Tuple() []expr.Any {
	words := f.Addr.Bytes / 4
	return slices.Concat(MetaIs(expr.MetaKeyNFPROTO, f.Protocol),
		Load(0, expr.PayloadBaseNetworkHeader, f.sourceAt, f.Addr.Bytes), Load(words, expr.PayloadBaseNetworkHeader, f.sourceAt+f.Addr.Bytes, f.Addr.Bytes),
		Load(2*words, expr.PayloadBaseTransportHeader, 0, 2), Load(2*words+1, expr.PayloadBaseTransportHeader, 2, 2))
}

// Source loads a packet's source address.
func (f Family) Source() []expr.Any {
	return append(MetaIs(expr.MetaKeyNFPROTO, f.Protocol), Load(0, expr.PayloadBaseNetworkHeader, f.sourceAt, f.Addr.Bytes)...)
}

// Dialled loads the address and port that a connection's client has dialled, whatever they were translated to.
func (f Family) Dialled() []expr.Any {
	return append(MetaIs(expr.MetaKeyNFPROTO, f.Protocol), &expr.Ct{Register: first, Key: expr.CtKeyDST}, &expr.Ct{Register: first + f.Addr.Bytes/4, Key: expr.CtKeyPROTODST})
}

// PortKey is a port as a part of a key.
func PortKey(port uint16) []byte { return binary.BigEndian.AppendUint32(nil, uint32(port)<<16) }

// DialledKey is the key that Dialled loads.
func DialledKey(to netip.AddrPort) []byte { return append(to.Addr().AsSlice(), PortKey(to.Port())...) }

// Load puts bytes of the packet in the registers from one on.
func Load(register uint32, base expr.PayloadBase, offset, size uint32) []expr.Any {
	return []expr.Any{&expr.Payload{DestRegister: first + register, Base: base, Offset: offset, Len: size}}
}

// Constant loads bytes of the rule's own.
func Constant(value ...byte) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: first, Data: value}}
}

// Is compares what was loaded.
func Is(value ...byte) []expr.Any { return []expr.Any{&expr.Cmp{Register: first, Data: value}} }

// MaskedIs compares some of its bits.
func MaskedIs(mask, value []byte) []expr.Any {
	size := uint32(len(mask))
	return append([]expr.Any{&expr.Bitwise{SourceRegister: first, DestRegister: first, Len: size, Mask: mask, Xor: make([]byte, size)}}, Is(value...)...)
}

// MetaIs compares a property of the packet.
func MetaIs(key expr.MetaKey, value ...byte) []expr.Any {
	return append([]expr.Any{&expr.Meta{Key: key, Register: first}}, Is(value...)...)
}

// Tracked loads a property of the packet's connection.
func Tracked(key expr.CtKey) []expr.Any { return []expr.Any{&expr.Ct{Register: first, Key: key}} }

// TCPFlagsAre matches TCP segments that have these flags of those in the mask.
func TCPFlagsAre(mask, flags byte) []expr.Any {
	return slices.Concat(MetaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), Load(0, expr.PayloadBaseTransportHeader, 13, 1), MaskedIs([]byte{mask}, []byte{flags}))
}

// FromLoopback matches what the machine has sent to itself.
func FromLoopback() []expr.Any {
	return MetaIs(expr.MetaKeyIIF, binary.NativeEndian.AppendUint32(nil, 1)...)
}

// In matches if the key that was loaded is in the set.
func In(set *nftables.Set) []expr.Any {
	return []expr.Any{&expr.Lookup{SourceRegister: first, SetName: set.Name, SetID: set.ID}}
}

// The operations of Change, as the kernel numbers them.
const (
	AddOrRenew = unix.NFT_DYNSET_OP_UPDATE
	Remove     = 2
)

// Change applies the key that was loaded to a set with a timeout.
func Change(set *nftables.Set, operation uint32) []expr.Any {
	return []expr.Any{&expr.Dynset{SrcRegKey: first, SetName: set.Name, SetID: set.ID, Operation: operation}}
}

// Verdict ends a rule.
func Verdict(kind expr.VerdictKind) []expr.Any { return []expr.Any{&expr.Verdict{Kind: kind}} }

// ParseDialledKey is the reverse of DialledKey.
func ParseDialledKey(key []byte) (to netip.AddrPort, ok bool) {
	portAt := max(len(key)-4, 0)
	addr, ok := netip.AddrFromSlice(key[:portAt])
	if !ok {
		return to, false
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(key[portAt:])), true
}
