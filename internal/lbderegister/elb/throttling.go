package elb

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// throttledFor is how long the account counts as throttled after a read was refused for that.
	throttledFor = 45 * time.Second

	firstBackoff, longestBackoff = 100 * time.Millisecond, 20 * time.Second
	// No agent retries in the first pauseFor of every pauseEvery, by the wall clock. That leaves the
	// account's rate to a controller that follows the label, and removes many nodes in one call.
	pauseFor, pauseEvery = 5 * time.Second, 15 * time.Second
)

// priority says how much traffic depends on a call. Higher goes first.
type priority int

const (
	// background is for read-backs and the search for new groups.
	background priority = iota
	finding
	// blockingLabel is a finding that the label waits for.
	blockingLabel
	removal
)

type priorityKey struct{}

// withPriority is for the calls above background, which also retry sooner.
func withPriority(ctx context.Context, r priority) context.Context {
	return context.WithValue(awsclient.Urgent(ctx), priorityKey{}, r)
}

func priorityOf(ctx context.Context) priority {
	r, _ := ctx.Value(priorityKey{}).(priority)
	return r
}

// withThrottling tells the queue whether each attempt at op was throttled, and skips the retries that fall in a pause.
func withThrottling[In, Out, Options any](q *callQueue, r priority, op awsclient.Operation[In, Out, Options]) awsclient.Operation[In, Out, Options] {
	var throttling error
	return func(ctx context.Context, in *In, options ...func(*Options)) (*Out, error) {
		if now := time.Now(); throttling != nil && r != blockingLabel && now.Sub(now.Truncate(pauseEvery)) < pauseFor {
			return nil, throttling
		}
		out, err := op(ctx, in, options...)
		if throttling = nil; isThrottling(err) {
			throttling = err
		}
		if r != removal {
			q.noteRead(throttling != nil)
		}
		return out, err
	}
}

var errDeferred = errors.New("the account is throttled")

// unlessThrottled gives op up under throttling. An attempt that is under way runs on, as it may have been granted.
func unlessThrottled[In, Out, Options any](q *callQueue, op awsclient.Operation[In, Out, Options]) awsclient.Operation[In, Out, Options] {
	return func(ctx context.Context, in *In, options ...func(*Options)) (*Out, error) {
		if q.throttled() {
			return nil, errDeferred
		}
		out, err := op(ctx, in, options...)
		if q.noteRead(isThrottling(err)); isThrottling(err) {
			return nil, errDeferred
		}
		return out, err
	}
}

func isThrottling(err error) bool { return strings.HasPrefix(awsclient.Code(err), "Throttling") }

// callQueue orders one agent's calls by priority while the account is throttled. Otherwise it holds none back.
type callQueue struct {
	changed step.Signal

	mu          sync.Mutex
	throttledAt time.Time
	// backoff is the pause before a background call, which leaves the rate to other nodes' removals.
	backoff time.Duration
	// wanted counts the calls of each priority that wait or run.
	wanted, running [removal + 1]int
}

// noteRead records whether a read was throttled. Removals do not count: AWS limits them separately too.
func (q *callQueue) noteRead(throttled bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !throttled {
		q.backoff /= 2
		return
	}
	if !q.isThrottled() {
		q.backoff = 0
	}
	q.throttledAt, q.backoff = time.Now(), min(max(2*q.backoff, firstBackoff), longestBackoff)
}

// isThrottled needs q.mu.
func (q *callQueue) isThrottled() bool { return time.Since(q.throttledAt) < throttledFor }

func (q *callQueue) throttled() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isThrottled()
}

// await returns when it is the call's turn, or ctx has ended.
func (q *callQueue) await(ctx context.Context, r priority) (done func()) {
	q.mu.Lock()
	q.wanted[r]++
	q.mu.Unlock()
	for changed := q.changed.Next(); !q.start(r, ctx.Err() != nil); changed = q.changed.Next() {
		step.Pause(ctx, changed, time.Second)
	}
	q.mu.Lock()
	pause, waits := q.backoff, r == background && q.isThrottled()
	q.mu.Unlock()
	if waits {
		step.Pause(ctx, nil, awsclient.Jitter(pause))
	}
	return func() {
		q.mu.Lock()
		q.wanted[r]--
		q.running[r]--
		q.mu.Unlock()
		q.changed.Wake()
	}
}

func (q *callQueue) start(r priority, regardless bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	behind := r != removal && (q.running[r] > 0 || slices.Max(q.wanted[r+1:]) > 0)
	if behind && !regardless && q.isThrottled() {
		return false
	}
	q.running[r]++
	return true
}
