package inhibit

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// checksBeforeRetry is how many checks pass before logind is reloaded again, after reloads that did not raise the cap.
const checksBeforeRetry = 30

// capRaiser keeps logind's InhibitDelayMaxSec at or above the wanted value.
type capRaiser struct {
	files  dropIns
	pace   pace
	log    *slog.Logger
	wanted atomic.Int64 // a time.Duration; zero leaves the cap alone

	mu         sync.Mutex // orders maintain against remove
	mustReload bool       // the files have changed since logind was last told
	readUntil  time.Time  // logind may still be reloading until then
	attempts   int        // reloads since the cap was last high enough
	retryAt    time.Time
}

// maintain takes one step, given the cap in force. It never waits for logind, as a shutdown may
// begin meanwhile: it answers busy, and wants to be called again soon.
func (c *capRaiser) maintain(ctx context.Context, bus *logind, inForce time.Duration) (busy bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := time.Duration(c.wanted.Load())
	before, installed := c.files.before()
	if wanted == 0 || (!installed && inForce >= wanted) {
		return false, nil
	}
	reloading := time.Now().Before(c.readUntil)
	// A reload that left the cap too low means that another file sorts after ours.
	overridden := c.attempts > 0 && !reloading && inForce < wanted
	if !installed || overridden {
		before = max(before, inForce)
	}
	target := max(wanted, before, c.files.highestOfOthers())

	changed, err := c.files.write(target, before, overridden)
	c.mustReload = c.mustReload || changed
	if err != nil {
		return false, fmt.Errorf("cannot set logind's delay cap: %w", err)
	}
	switch {
	case c.mustReload:
	case inForce >= wanted:
		c.attempts = 0
		return reloading && inForce != target, nil
	case reloading:
		return true, nil
	case c.attempts > 1:
		if time.Now().After(c.retryAt) {
			c.retryAt = time.Now().Add(checksBeforeRetry * c.pace.check)
			_ = bus.reload(ctx) // The next check shows whether it helped.
		}
		return false, fmt.Errorf("logind's delay cap is %s where a drain needs %s, and %s does not override it: see systemd-analyze cat-config systemd/logind.conf",
			inForce, wanted, c.files.path(lastDropInName))
	}
	if err := bus.reload(ctx); err != nil {
		return false, err
	}
	c.log.Info("setting logind's delay cap", "from", inForce, "to", target)
	c.mustReload = false
	c.attempts++
	c.readUntil = time.Now().Add(c.pace.reload)
	c.retryAt = c.readUntil.Add(checksBeforeRetry * c.pace.check)
	return true, nil
}

// remove deletes our files, and keeps maintain from writing them again.
func (c *capRaiser) remove() (removed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted.Store(0)
	c.attempts = 0
	return c.files.remove()
}
