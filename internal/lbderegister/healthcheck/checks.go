// Package healthcheck takes the node out of balancers that know nothing but their health check, by
// failing it: at /in-service, at kube-proxy's ports, and at the traffic's own port.
package healthcheck

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// reopenAfter paces the attempts on a node whose kernel refuses the rules.
const reopenAfter = 30 * time.Second

// Wanted is what to do at the node's TCP ports.
type Wanted struct {
	// Refused take no new connections, except from the node itself.
	Refused []conntrack.Entrance
	// Spared are the node's own pods, which no balancer would fail over.
	Spared []netip.Addr
	// Checked have the health checks among their requests answered with 503.
	Checked []Port
}

// Port is one that a balancer may check by plain HTTP.
type Port struct {
	conntrack.Entrance
	ProbePaths []string
	// Insiders are no balancers. It may be nil.
	Insiders *conntrack.Networks
}

func (w Wanted) equal(other Wanted) bool {
	return slices.Equal(w.Refused, other.Refused) && slices.Equal(w.Spared, other.Spared) && slices.EqualFunc(w.Checked, other.Checked, func(a, b Port) bool {
		return a.Entrance == b.Entrance && a.Insiders == b.Insiders && slices.Equal(a.ProbePaths, b.ProbePaths)
	})
}

// Checks are the node's health checks in one drain.
type Checks struct {
	ctx    context.Context
	marker Marker
	notes  *step.Notes

	mu      sync.Mutex
	failing bool
	// gate has the rules for wanted. It is nil while there are none.
	gate     *gate
	wanted   Wanted
	reopenAt time.Time
}

// New changes nothing yet. The rules end with ctx, and the marker stays until Pass.
func New(ctx context.Context, marker Marker, notes *step.Notes) *Checks {
	c := &Checks{ctx: ctx, marker: marker, notes: notes}
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closeGate()
	})
	return c
}

// Fail fails /in-service, and lets Want take effect.
func (c *Checks) Fail() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = true
	if err := c.marker.Set(); err != nil {
		c.notes.Add(fmt.Sprintf("/in-service goes on passing: %v", err))
	}
}

// Pass undoes everything, also what an earlier agent did.
func (c *Checks) Pass() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = false
	if c.closeGate(); c.marker.IsSet() {
		removeLastRules()
	}
	if err := c.marker.Clear(); err != nil {
		return fmt.Errorf("let /in-service pass again: %w", err)
	}
	return nil
}

// Want replaces the rules, and reports whether they are in force.
func (c *Checks) Want(wanted Wanted) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.failing, c.ctx.Err() != nil, time.Now().Before(c.reopenAt):
		return false
	case wanted.equal(c.wanted):
		return true
	}
	var err error
	if c.gate == nil {
		c.gate, err = openGate()
	}
	if err == nil {
		err = c.gate.set(wanted)
	}
	if c.wanted = wanted; err != nil {
		c.closeGate()
		c.reopenAt = time.Now().Add(reopenAfter)
		c.notes.Add(fmt.Sprintf("of the health checks, only /in-service fails: %v", err))
	}
	return err == nil
}

// Answered counts the health checks that have got a 503 at a traffic port.
func (c *Checks) Answered() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gate == nil {
		return 0
	}
	return int(c.gate.answered.Load())
}

func (c *Checks) closeGate() {
	if c.gate != nil {
		c.gate.close()
	}
	c.gate, c.wanted = nil, Wanted{}
}
