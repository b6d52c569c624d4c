// Package usage remembers which of the node's Service ports anybody has dialled lately, so that a drain
// need not wait for the others. The kernel keeps the list, and no packet comes to the agent for it.
package usage

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	tableName = "nodeagent-usage"
	fileName  = "usage.json"
	// remembered covers a client that comes once a week.
	remembered = 8 * 24 * time.Hour
	// The kernel's list is read every collectEvery, and forgets what was not dialled in two such periods.
	collectEvery = 10 * time.Minute
	// maxPorts is far more Services than one node talks to. With as many, the list proves nothing.
	maxPorts = 16384
	// firstNAT is the earliest that a NAT chain can be. The kernel skips the remaining ones once one has translated.
	firstNAT         = -199
	statusTranslated = 0x20
)

// Memory has the addresses and ports that connections were translated from.
type Memory struct {
	path string
	log  *slog.Logger

	mu sync.Mutex
	// table is nil if the kernel has refused it, or the Memory was closed.
	table *netfilter.Table
	sets  [len(netfilter.Families)]*nftables.Set
	// days has the day of each last use, so that the file seldom changes.
	days map[netip.AddrPort]time.Time
}

// Open starts the kernel's list. It goes on from what earlier agents have saved in the directory.
func Open(dir string, log *slog.Logger) *Memory {
	m := &Memory{path: filepath.Join(dir, fileName), log: log, days: map[netip.AddrPort]time.Time{}}
	saved, err := os.ReadFile(m.path)
	if err == nil {
		err = json.Unmarshal(saved, &m.days)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) || m.days == nil {
		log.Warn("forgetting which ports have been used", "file", m.path, "cause", err)
		m.days = map[netip.AddrPort]time.Time{}
	}
	if err := m.addRules(); err != nil {
		log.Warn("a drain will wait for unused ports too", "cause", err)
	}
	return m
}

// addRules uses NAT chains, as only a connection's first packet passes those.
func (m *Memory) addRules() error {
	t, err := netfilter.OpenTable(tableName)
	if err != nil {
		return err
	}
	chains := []*nftables.Chain{
		t.Chain("input", nftables.ChainTypeNAT, nftables.ChainHookInput, firstNAT),
		t.Chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, firstNAT),
	}
	translated := binary.NativeEndian.AppendUint32(nil, statusTranslated)
	for i, f := range netfilter.Families {
		m.sets[i] = t.Set(f.Name, 2*collectEvery, f.Addr, nftables.TypeInetService)
		for _, chain := range chains {
			t.Rule(chain, netfilter.Tracked(expr.CtKeySTATUS), netfilter.MaskedIs(translated, translated), f.Dialled(), netfilter.Change(m.sets[i], netfilter.AddOrRenew))
		}
	}
	if err := t.Commit(); err != nil {
		t.Close()
		return err
	}
	m.table = t
	return nil
}

// Run saves the list now and then. When ctx ends, it saves it once more and removes the rules.
func (m *Memory) Run(ctx context.Context) {
	for more := true; more; {
		more = step.Pause(ctx, nil, collectEvery)
		m.mu.Lock()
		m.collect()
		if !more && m.table != nil {
			m.table.Close()
			m.table = nil
		}
		m.mu.Unlock()
	}
}

// collect reports whether the list is whole.
func (m *Memory) collect() bool {
	if m.table == nil {
		return false
	}
	before, today := maps.Clone(m.days), time.Now().UTC().Truncate(24*time.Hour)
	for _, set := range m.sets {
		elements, err := m.table.Elements(set)
		if err != nil {
			m.log.Warn("cannot read which ports have been used", "cause", err)
			return false
		}
		for _, element := range elements {
			if to, ok := netfilter.ParseDialledKey(element.Key); ok && (len(m.days) < maxPorts || !m.days[to].IsZero()) {
				m.days[to] = today
			}
		}
	}
	maps.DeleteFunc(m.days, func(_ netip.AddrPort, day time.Time) bool { return today.Sub(day) > remembered })
	if !maps.EqualFunc(before, m.days, time.Time.Equal) {
		encoded, _ := json.Marshal(m.days) // addresses and times always encode
		if err := host.WriteFile(m.path, encoded, 0o600); err != nil {
			m.log.Warn("cannot save which ports have been used", "cause", err)
		}
	}
	return len(m.days) < maxPorts
}

// Follow is Used for a drain, which can last for days. The connection table has what came since it last looked.
func (m *Memory) Follow() func(conntrack.Entrance) bool {
	var mu sync.Mutex
	var due step.Pace
	var used func(conntrack.Entrance) bool
	return func(e conntrack.Entrance) bool {
		mu.Lock()
		defer mu.Unlock()
		if due.Due(time.Minute) {
			used = m.Used()
		}
		return used(e)
	}
}

// Used returns the test of whether an entrance has been dialled so far. In any doubt, all have.
func (m *Memory) Used() func(conntrack.Entrance) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.collect() {
		return func(conntrack.Entrance) bool { return true }
	}
	// A NodePort is dialled at any of the node's addresses, which may have changed since.
	used := map[netip.AddrPort]bool{}
	for to := range m.days {
		used[to], used[netip.AddrPortFrom(netip.Addr{}, to.Port())] = true, true
	}
	return func(e conntrack.Entrance) bool { return used[netip.AddrPortFrom(e.Addr.Unmap(), e.Port)] }
}
