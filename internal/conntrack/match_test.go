package conntrack

import (
	"net/netip"
	"testing"
)

func TestAProbeStaysOneWhenItsSourceAddressHasGone(t *testing.T) {
	gateway, pod := netip.MustParseAddrPort("10.1.0.1:40000"), netip.MustParseAddrPort("10.1.0.2:8080")
	var probe Flow
	probe.Orig.Src, probe.Orig.Dst, probe.Reply.Src, probe.Reply.Dst = gateway, pod, pod, gateway
	watches := []Watch{{Entrance: Entrance{Side: Back, Addr: pod.Addr()}, ProbePorts: []uint16{pod.Port()}}}

	var m matcher
	for i, c := range []struct {
		own     map[netip.Addr]bool
		isProbe bool
	}{{nil, false}, {map[netip.Addr]bool{gateway.Addr(): true}, true}, {nil, true}} {
		if err := m.reset(watches, c.own); err != nil {
			t.Fatal(err)
		}
		if got := m.isProbe(&probe, &watches[0]); got != c.isProbe {
			t.Errorf("in reading %d it is a probe: %t", i, got)
		}
	}
}
