package awsfake

import "net/netip"

// InUse counts the connections, or on an ALB the requests, that the group has open to an address.
func (g *TargetGroup) InUse(addr netip.AddrPort) int { return g.planes[0].InUse(addr) }
