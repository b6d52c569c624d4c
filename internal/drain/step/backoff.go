package step

import (
	"context"
	"time"
)

// Backoff spaces out retries: each pause is twice the one before, from First up to Longest.
type Backoff struct {
	First, Longest time.Duration
	last           time.Duration
}

// Next returns the pause before the next try.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Longest)
	return b.last
}

// Wait pauses before the next try. It returns false once ctx has ended.
func (b *Backoff) Wait(ctx context.Context) bool { return Pause(ctx, nil, b.Next()) }

// Retrying reports whether there has been a pause since the last Reset, so that a failure is logged once.
func (b *Backoff) Retrying() bool { return b.last > 0 }

// Reset follows a success.
func (b *Backoff) Reset() { b.last = 0 }
