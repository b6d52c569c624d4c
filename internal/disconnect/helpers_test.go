package disconnect

import (
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

// delayedACKs outlasts them, and the silence after which an answered flow is in a lull.
const delayedACKs = 270 * time.Millisecond

var at = netip.AddrPortFrom

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func front(port uint16) conntrack.Watch {
	return conntrack.Watch{Entrance: conntrack.Entrance{Side: conntrack.Front, Port: port}}
}
func back(a netip.Addr) conntrack.Watch {
	return conntrack.Watch{Entrance: conntrack.Entrance{Side: conntrack.Back, Addr: a}}
}

func read(t testing.TB, m *conntrack.Meter, watches ...conntrack.Watch) []conntrack.Summary {
	t.Helper()
	r, err := m.Read(t.Context(), watches)
	must(t, err)
	return r.Summaries
}

func wantClosed(t *testing.T, m *conntrack.Meter, w conntrack.Watch, which Selection, c Closed) {
	t.Helper()
	var own Closed
	if got, err := (Closer{m}).Close(t.Context(), []Target{{w, &own}}, which); got != c || own != c || err != nil {
		t.Fatalf("closed %+v, of the target %+v, %v; want %+v", got, own, err, c)
	}
}

func wantOpen(t *testing.T, m *conntrack.Meter, w conntrack.Watch, inUse, idle int) {
	t.Helper()
	if s := read(t, m, w)[0]; s.InUse != inUse || s.Idle != idle {
		t.Fatalf("got %+v, want %d in use and %d idle", s, inUse, idle)
	}
}

// insertFlow adds an entry that no socket belongs to.
func insertFlow(t *testing.T, protocol conntrack.Protocol, client, server netip.AddrPort) {
	direction := func(from, to netip.AddrPort) netlink.IPTuple {
		return netlink.IPTuple{Protocol: uint8(protocol), SrcIP: from.Addr().AsSlice(), SrcPort: from.Port(), DstIP: to.Addr().AsSlice(), DstPort: to.Port()}
	}
	flow := &netlink.ConntrackFlow{FamilyType: unix.AF_INET, Forward: direction(client, server), Reverse: direction(server, client), TimeOut: 432000}
	if protocol == conntrack.TCP {
		flow.ProtoInfo = &netlink.ProtoInfoTCP{State: nl.TCP_CONNTRACK_ESTABLISHED}
	}
	must(t, netlink.ConntrackCreate(netlink.ConntrackTable, unix.AF_INET, flow))
}
