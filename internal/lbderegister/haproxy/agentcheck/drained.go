package agentcheck

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
)

const (
	// returnFor is how long the answer that brings a server back is repeated, so that every HAProxy hears it.
	returnFor = 30 * time.Second
	// maxEntries bounds the addresses of pods that went and never came back.
	maxEntries = 1024
	maxFile    = 64 << 10
)

// drainedServers are the addresses that were told to drain. Only they are ever told to return, as that
// answer would also end an operator's maint. The zero address is the node.
type drainedServers struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	addrs []netip.Addr // oldest first
	// returning has the time of the first answer to return.
	returning map[netip.Addr]time.Time
}

func loadDrained(dir string, log *slog.Logger) *drainedServers {
	d := &drainedServers{path: filepath.Join(dir, "agent-check.json"), log: log, returning: map[netip.Addr]time.Time{}}
	file, err := os.Open(d.path)
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, maxFile)).Decode(&d.addrs)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.addrs = nil
		log.Warn("check by hand that HAProxy has no server of this node left in drain", "file", d.path, "cause", err)
	}
	return d
}

// AwaitReturn gives HAProxy the time to hear that a drain has ended, if a server was told to drain.
// It is for an agent that will not answer again.
func AwaitReturn(ctx context.Context, stateDir string, log *slog.Logger) {
	if len(loadDrained(stateDir, log).addrs) > 0 {
		log.Info("answering HAProxy's agent check for " + returnFor.String() + ", so that no server stays in drain")
		step.Pause(ctx, nil, returnFor)
	}
}

func (d *drainedServers) add(addr netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.returning, addr)
	if slices.Contains(d.addrs, addr) {
		return
	}
	if len(d.addrs) >= maxEntries {
		if oldest := slices.IndexFunc(d.addrs, netip.Addr.IsValid); oldest >= 0 {
			delete(d.returning, d.addrs[oldest])
			d.addrs = slices.Delete(d.addrs, oldest, oldest+1)
		}
	}
	d.addrs = append(d.addrs, addr)
	d.log.Info("telling HAProxy to drain", "server", describe(addr))
	d.save()
}

// mustReturn reports whether an address that stays must still be told to return.
func (d *drainedServers) mustReturn(addr netip.Addr) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := slices.Index(d.addrs, addr)
	switch since, begun := d.returning[addr]; {
	case at < 0:
		return false
	case !begun:
		d.returning[addr] = time.Now()
		d.log.Info("telling HAProxy to end the drain", "server", describe(addr))
	case time.Since(since) >= returnFor:
		delete(d.returning, addr)
		d.addrs = slices.Delete(d.addrs, at, at+1)
		d.save()
		return false
	}
	return true
}

func describe(addr netip.Addr) string {
	if addr.IsValid() {
		return addr.String()
	}
	return "this node"
}

func (d *drainedServers) save() {
	data, _ := json.Marshal(d.addrs) // addresses always encode
	if err := host.WriteFile(d.path, data, 0o600); err != nil {
		d.log.Warn("a server may stay in drain after a reboot", "cause", err)
	}
}
