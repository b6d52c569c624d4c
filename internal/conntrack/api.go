package conntrack

import (
	"context"
	"errors"
	"net/netip"
	"time"
)

// Reading is the result of one pass over the table.
type Reading struct {
	At        time.Time
	Took      time.Duration
	Total     int
	Summaries []Summary
}

// Selection says which open flows Close ends.
type Selection uint8

// Each selection includes the one before it.
const (
	IdleFlows Selection = iota
	FlowsInLull
	AllFlows
)

// Closed counts the flows that Close ended.
type Closed struct{ Idle, Lull, Busy int }

// Meter follows flows from one reading to the next.
type Meter struct{}

// EnableAccounting turns on counters and timestamps for new flows.
func EnableAccounting() error { return errors.ErrUnsupported }

// NewMeter returns a Meter.
func NewMeter(idleAfter time.Duration) *Meter { return &Meter{} }

// SetGone names the pods that no longer exist.
func (m *Meter) SetGone(addrs []netip.Addr) {}

// Read sums up the table.
func (m *Meter) Read(ctx context.Context, watches []Watch) (Reading, error) {
	return Reading{}, errors.ErrUnsupported
}

// Close ends flows.
func (m *Meter) Close(ctx context.Context, watches []Watch, which Selection) (Closed, error) {
	return Closed{}, errors.ErrUnsupported
}
