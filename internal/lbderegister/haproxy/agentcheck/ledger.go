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
	// returnFor is how long the word that brings a server back is repeated, so that every HAProxy hears it.
	returnFor = 30 * time.Second
	// maxEntries bounds the addresses of pods that went and never came back.
	maxEntries = 1024
	maxFile    = 64 << 10
)

// ledger is the addresses that were told to drain. Only they are ever told to return, as that word
// would override an operator. The zero address is the node.
type ledger struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	addrs []netip.Addr // oldest first
	// returning has the time of the first word to return.
	returning map[netip.Addr]time.Time
}

func openLedger(dir string, log *slog.Logger) *ledger {
	l := &ledger{path: filepath.Join(dir, "agent-check.json"), log: log, returning: map[netip.Addr]time.Time{}}
	file, err := os.Open(l.path)
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, maxFile)).Decode(&l.addrs)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.addrs = nil
		log.Warn("check by hand that HAProxy has no server of this node left in drain", "file", l.path, "cause", err)
	}
	return l
}

// AwaitReturn gives HAProxy the time to hear that a drain has ended, if a server was told to drain.
// It is for an agent that will not answer again.
func AwaitReturn(ctx context.Context, stateDir string, log *slog.Logger) {
	if len(openLedger(stateDir, log).addrs) > 0 {
		log.Info("answering HAProxy's agent check for " + returnFor.String() + ", so that no server stays in drain")
		step.Pause(ctx, nil, returnFor)
	}
}

func (l *ledger) add(addr netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.returning, addr)
	if slices.Contains(l.addrs, addr) {
		return
	}
	if len(l.addrs) >= maxEntries {
		if oldest := slices.IndexFunc(l.addrs, netip.Addr.IsValid); oldest >= 0 {
			delete(l.returning, l.addrs[oldest])
			l.addrs = slices.Delete(l.addrs, oldest, oldest+1)
		}
	}
	l.addrs = append(l.addrs, addr)
	l.log.Info("telling HAProxy to drain", "server", describe(addr))
	l.save()
}

// owes reports whether an address that stays must still be told to return.
func (l *ledger) owes(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(l.addrs, addr)
	switch since, begun := l.returning[addr]; {
	case at < 0:
		return false
	case !begun:
		l.returning[addr] = time.Now()
		l.log.Info("telling HAProxy to end the drain", "server", describe(addr))
	case time.Since(since) >= returnFor:
		delete(l.returning, addr)
		l.addrs = slices.Delete(l.addrs, at, at+1)
		l.save()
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

func (l *ledger) save() {
	if err := l.write(); err != nil {
		l.log.Warn("a server may stay in drain after a reboot", "cause", err)
	}
}

func (l *ledger) write() error {
	data, err := json.Marshal(l.addrs)
	if err != nil {
		return err
	}
	return host.WriteFile(l.path, data, 0o600)
}
