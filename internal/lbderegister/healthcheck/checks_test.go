package healthcheck

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/test/testnet"
)

const aCheck = "GET /healthz HTTP/1.0\r\n\r\n"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newChecks(ctx context.Context, t *testing.T) *Checks {
	return New(ctx, Marker{t.TempDir()}, &step.Notes{Log: slog.New(slog.DiscardHandler)})
}

func failing(t *testing.T, wanted Wanted) *Checks {
	t.Helper()
	c := newChecks(t.Context(), t)
	if c.Fail(); !c.Want(wanted) {
		t.Fatal(c.notes.Lines())
	}
	return c
}

// entrances are every way in: where to dial, and what to tell the gate.
func entrances(n *testnet.Network) map[netip.AddrPort]conntrack.Entrance {
	all := map[netip.AddrPort]conntrack.Entrance{netip.AddrPortFrom(n.VIP, testnet.VIPPort): {Addr: n.VIP, Port: testnet.VIPPort}}
	for _, port := range []uint16{testnet.ClusterPort, testnet.LocalPort, testnet.HostPort} {
		all[netip.AddrPortFrom(n.Node, port)] = conntrack.Entrance{Port: port}
	}
	return all
}

func hasRules(t *testing.T) bool {
	tables, err := new(nftables.Conn).ListTables()
	must(t, err)
	return slices.ContainsFunc(tables, func(table *nftables.Table) bool { return table.Name == tableName })
}

func TestACheckOfATrafficPortGets503AndIsNoTraffic(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		checks := failing(t, Wanted{})
		for to, entrance := range entrances(n) {
			checks.Want(Wanted{Checked: []Port{{Entrance: entrance}}})
			c := n.Connect(to)
			_, err := io.WriteString(c.Client, aCheck)
			must(t, errors.Join(err, c.Client.SetDeadline(time.Now().Add(testnet.Patience))))
			if answer, err := io.ReadAll(c.Client); string(answer) != unavailable {
				t.Errorf("%s: got %q, %v", to, answer, err)
			}
			testnet.WantReset(t, "server", c.Server)
			c.Finish()
			reading, err := conntrack.NewMeter(time.Minute).Read(t.Context(), []conntrack.Watch{{Entrance: entrance}})
			if must(t, err); reading.Summaries[0].Arrivals+reading.Summaries[0].InUse > 0 {
				t.Errorf("%s: the check counts as traffic: %+v", to, reading.Summaries[0])
			}
			n.Connect(to).Exchange().Exchange()
		}
		if checks.Answered() != len(entrances(n)) {
			t.Errorf("%d checks were counted", checks.Answered())
		}
	})
}

func TestWhatOnlyLooksLikeACheckReachesTheServer(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		insiders := new(conntrack.Networks)
		insiders.Add(netip.PrefixFrom(n.Pod, n.Pod.BitLen()))
		failing(t, Wanted{Checked: []Port{{Entrance: conntrack.Entrance{Port: testnet.HostPort}, Insiders: insiders}, {Entrance: conntrack.Entrance{Port: testnet.PodPort}}}})
		to := netip.AddrPortFrom(n.Node, testnet.HostPort)
		upload := n.Connect(to)
		testnet.Pass(t, upload.Client, upload.Server, "POST / HTTP/1.1\r\nContent-Length: 25\r\n\r\n")
		fromInside, fromTheNode, pastTheNode := n.ConnectFrom(n.PodNS, to), n.ConnectFrom(n.NodeNS, to), n.Connect(netip.AddrPortFrom(n.Pod, testnet.PodPort))
		for _, c := range []testnet.Connection{upload, fromInside, fromTheNode, pastTheNode} {
			testnet.Pass(t, c.Client, c.Server, aCheck)
		}
	})
}

func TestDataArrivesAheadOfItsClientsReset(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		failing(t, Wanted{Checked: []Port{{Entrance: conntrack.Entrance{Port: testnet.ClusterPort}}}})
		const message = "metric 1\n"
		for range 20 {
			c := n.Connect(netip.AddrPortFrom(n.Node, testnet.ClusterPort))
			_, err := io.WriteString(c.Client, message)
			must(t, errors.Join(err, c.Client.SetLinger(0), c.Client.Close(), c.Server.SetDeadline(time.Now().Add(testnet.Patience))))
			if got, err := io.ReadAll(c.Server); string(got) != message {
				t.Fatalf("the server got %q, %v", got, err)
			}
		}
	})
}

func TestARefusedPortKeepsItsOpenConnections(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		checks := failing(t, Wanted{})
		for to, entrance := range entrances(n) {
			open := n.Connect(to).Exchange()
			checks.Want(Wanted{Refused: []conntrack.Entrance{entrance}})
			if _, err := n.Dial(n.ClientNS, "tcp", to, testnet.Patience); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("%s: got %v, want a refusal", to, err)
			}
			open.Exchange()
			if to.Port() == testnet.HostPort {
				n.ConnectFrom(n.NodeNS, to).Exchange()
			}
			checks.Want(Wanted{Refused: []conntrack.Entrance{entrance}, Spared: []netip.Addr{n.Client}})
			n.Connect(to).Exchange()
		}
		must(t, checks.Pass())
		for to := range entrances(n) {
			n.Connect(to).Exchange()
		}
		if hasRules(t) || checks.marker.IsSet() {
			t.Error("the rules or the marker have stayed")
		}
	})
}

func TestNothingIsDoneBeforeTheLabelOrAfterTheDrain(t *testing.T) {
	testnet.New(t, testnet.IPv4)
	ctx, end := context.WithCancel(t.Context())
	defer end()
	checks, wanted := newChecks(ctx, t), Wanted{Refused: []conntrack.Entrance{{Port: 1}}}
	if checks.Want(wanted) || hasRules(t) {
		t.Fatal("there are rules before the node is to leave")
	}
	if checks.Fail(); !checks.Want(wanted) || !hasRules(t) {
		t.Fatal("there are no rules")
	}
	end()
	for began := time.Now(); hasRules(t); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > testnet.Patience {
			t.Fatal("the rules outlive the drain")
		}
	}
	if !checks.marker.IsSet() {
		t.Error("an agent that stops in a drain has put the node back in service")
	}
}

func TestRequestsPassAnAgentThatHangs(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	checks := failing(t, Wanted{Checked: []Port{{Entrance: conntrack.Entrance{Port: testnet.ClusterPort}}}, Refused: []conntrack.Entrance{{Port: testnet.LocalPort}}})
	checks.gate.mu.Lock()
	defer checks.gate.mu.Unlock()
	n.Connect(netip.AddrPortFrom(n.Node, testnet.ClusterPort)).Exchange()
	time.Sleep(lease)
	n.Connect(netip.AddrPortFrom(n.Node, testnet.LocalPort)).Exchange()
}

func TestInAShutdownChecksGoOnFailingWithoutTheAgent(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		checked, refused := netip.AddrPortFrom(n.Node, testnet.ClusterPort), netip.AddrPortFrom(n.Node, testnet.HostPort)
		checks := failing(t, Wanted{Checked: []Port{{Entrance: conntrack.Entrance{Port: checked.Port()}}}, Refused: []conntrack.Entrance{{Port: refused.Port()}}})
		c := n.Connect(checked)
		_, err := io.WriteString(c.Client, aCheck)
		must(t, err)
		testnet.WantReset(t, "server", c.Server)
		checks.OutlastAgent()
		checks.closeGate()
		for _, to := range []netip.AddrPort{checked, refused} {
			if _, err := n.Dial(n.ClientNS, "tcp", to, testnet.Patience); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("%s: got %v, want a refusal", to, err)
			}
		}
		n.ConnectFrom(n.NodeNS, refused).Exchange()
		n.Connect(netip.AddrPortFrom(n.Node, testnet.LocalPort)).Exchange()

		must(t, New(t.Context(), checks.marker, checks.notes).Pass())
		n.Connect(checked).Exchange()
		n.Connect(refused).Exchange()
	})
}
