package elb

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// scarceFor is how long calls count as scarce after a read was throttled.
	scarceFor = 45 * time.Second

	shortestCourtesy, longestCourtesy = 100 * time.Millisecond, 20 * time.Second
	// No agent retries in the first lullFor of every lullEvery, by the clock that all share. Hundreds
	// that did would starve the controller, which follows the label and removes them all in a few calls.
	lullFor, lullEvery = 5 * time.Second, 15 * time.Second
)

// rank says how much traffic depends on a call. Higher goes first.
type rank int

const (
	precaution rank = iota
	finding
	// guarding is a finding that the label waits for.
	guarding
	removal
)

type rankKey struct{}

// ranked is for the calls above a precaution, which also retry sooner.
func ranked(ctx context.Context, r rank) context.Context {
	return context.WithValue(awsclient.Urgent(ctx), rankKey{}, r)
}

func rankOf(ctx context.Context) rank {
	r, _ := ctx.Value(rankKey{}).(rank)
	return r
}

// considerate tells p how each attempt at op fares, and skips the retries that fall in a lull.
func considerate[In, Out, Options any](p *precedence, r rank, op awsclient.Operation[In, Out, Options]) awsclient.Operation[In, Out, Options] {
	var throttling error
	return func(ctx context.Context, in *In, options ...func(*Options)) (*Out, error) {
		if now := time.Now(); throttling != nil && r != guarding && now.Sub(now.Truncate(lullEvery)) < lullFor {
			return nil, throttling
		}
		out, err := op(ctx, in, options...)
		if throttling = nil; strings.HasPrefix(awsclient.Code(err), "Throttling") {
			throttling = err
		}
		if r != removal {
			p.noteRead(throttling != nil)
		}
		return out, err
	}
}

// precedence orders one agent's calls while they are scarce. Otherwise it holds none back.
type precedence struct {
	changed step.Signal

	mu          sync.Mutex
	throttledAt time.Time
	// courtesy is the pause before a precaution, which leaves the rate to other nodes' removals.
	courtesy time.Duration
	// wanted counts the calls of each rank that wait or run.
	wanted, running [removal + 1]int
}

// noteRead takes in how a read has fared. Removals also have a limit of their own, which no read can ease.
func (p *precedence) noteRead(throttled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !throttled {
		p.courtesy /= 2
		return
	}
	if !p.isScarce() {
		p.courtesy = 0
		p.changed.Wake()
	}
	p.throttledAt, p.courtesy = time.Now(), min(max(2*p.courtesy, shortestCourtesy), longestCourtesy)
}

// isScarce needs p.mu.
func (p *precedence) isScarce() bool { return time.Since(p.throttledAt) < scarceFor }

func (p *precedence) scarce() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isScarce()
}

// whilePlentiful returns a context that ends once calls are scarce.
func (p *precedence) whilePlentiful(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for changed := p.changed.Next(); !p.scarce() && step.Pause(ctx, changed, time.Hour); {
			changed = p.changed.Next()
		}
	}()
	return ctx, cancel
}

// await returns when it is the call's turn, or ctx has ended.
func (p *precedence) await(ctx context.Context, r rank) (done func()) {
	p.mu.Lock()
	p.wanted[r]++
	p.mu.Unlock()
	for changed := p.changed.Next(); !p.start(r, ctx.Err() != nil); changed = p.changed.Next() {
		step.Pause(ctx, changed, time.Second)
	}
	p.mu.Lock()
	pause, yields := p.courtesy, r == precaution && p.isScarce()
	p.mu.Unlock()
	if yields {
		step.Pause(ctx, nil, awsclient.Jitter(pause))
	}
	return func() {
		p.mu.Lock()
		p.wanted[r]--
		p.running[r]--
		p.mu.Unlock()
		p.changed.Wake()
	}
}

func (p *precedence) start(r rank, regardless bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	behind := r != removal && (p.running[r] > 0 || slices.Max(p.wanted[r+1:]) > 0)
	if behind && !regardless && p.isScarce() {
		return false
	}
	p.running[r]++
	return true
}
