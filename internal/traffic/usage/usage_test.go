package usage

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

var silent = slog.New(slog.DiscardHandler)

func stop(m *Memory) {
	ended, end := context.WithCancel(context.Background())
	end()
	m.Run(ended)
}

func wantUsed(t *testing.T, m *Memory, want map[conntrack.Entrance]bool) {
	t.Helper()
	used := m.Used()
	for entrance, isUsed := range want {
		if used(entrance) != isUsed {
			t.Errorf("%+v: want used to be %v", entrance, isUsed)
		}
	}
}

func TestADialledPortIsRememberedByTheNextAgent(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		dir := t.TempDir()
		m := Open(dir, silent)
		cluster, local, vip := conntrack.Entrance{Port: testnet.ClusterPort}, conntrack.Entrance{Port: testnet.LocalPort}, conntrack.Entrance{Addr: n.VIP, Port: testnet.VIPPort}
		wantUsed(t, m, map[conntrack.Entrance]bool{cluster: false, local: false, vip: false})

		n.Connect(netip.AddrPortFrom(n.Node, testnet.ClusterPort)).Exchange().Abort()
		wantUsed(t, m, map[conntrack.Entrance]bool{cluster: true, local: false, vip: false})
		// A bare handshake is a balancer's check. What is not translated is no Service's.
		n.Connect(netip.AddrPortFrom(n.VIP, testnet.VIPPort)).Abort()
		n.Connect(netip.AddrPortFrom(n.Pod, testnet.PodPort)).Exchange()
		stop(m)
		wantUsed(t, m, map[conntrack.Entrance]bool{local: true})

		next := Open(dir, silent)
		defer stop(next)
		wantUsed(t, next, map[conntrack.Entrance]bool{cluster: true, local: false, vip: true, {Addr: n.Pod, Port: testnet.VIPPort}: false, {Port: testnet.PodPort}: false})
	})
}

func TestWhatWasSavedCountsForAWeek(t *testing.T) {
	testnet.New(t, testnet.IPv4)
	daysAgo := func(days int) string {
		return time.Now().UTC().AddDate(0, 0, -days).Format(time.DateOnly) + "T00:00:00Z"
	}
	for content, weekly := range map[string]bool{
		fmt.Sprintf(`{"10.0.0.1:30007":%q,"[fd00::1]:30010":%q}`, daysAgo(7), daysAgo(10)): true,
		`{"10.0.0.1:30007":`: false,
		`null`:               false,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, fileName), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		m := Open(dir, silent)
		wantUsed(t, m, map[conntrack.Entrance]bool{{Port: 30007}: weekly, {Port: 30010}: false})
		stop(m)
	}
}

func TestAFullListProvesNothing(t *testing.T) {
	testnet.New(t, testnet.IPv4)
	m := Open(t.TempDir(), silent)
	defer stop(m)
	for port := range uint16(maxPorts) {
		m.days[netip.AddrPortFrom(testnet.IPv4.Node, port)] = time.Now()
	}
	wantUsed(t, m, map[conntrack.Entrance]bool{{Port: 30000}: true})
}
