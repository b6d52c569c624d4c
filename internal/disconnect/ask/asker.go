// Package ask asks the clients of kept-alive connections to leave, as a server that shuts down would:
// with "Connection: close" in HTTP/1, and with GOAWAY in HTTP/2 and gRPC. It edits their packets on the
// way through the node, and only where the protocol and the place in it are certain.
//
// An Asker chooses the connections, a tap brings their packets, and an editor decides what to change.
package ask

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	callLimit = 5 * time.Second
	// maxQueued is how many connections are looked at together, and maxKnown how many are remembered.
	maxQueued, maxKnown = 1024, 8192
)

// Asker serves all Requests of an agent. While it has none, it has no rule, socket or goroutine.
type Asker struct {
	// Reset ends a connection whose bytes can no longer be vouched for. It runs in a goroutine of its own.
	Reset func(conntrack.Flow)

	// mu also guards the tap and the Requests.
	mu  sync.Mutex
	tap *tap
}

// Request is the wish that the connections of one pod or entrance should leave.
type Request struct {
	asker  *Asker
	ctx    context.Context
	since  time.Time
	result Result
	// servers have had a client asked.
	servers map[netip.AddrPort]bool
}

// Result counts a Request's connections so far.
type Result struct {
	// Asked were told to leave. Cut were reset, as asking went wrong.
	Asked, Cut int
	// Spare are left over in a client's pool: at a port that speaks HTTP, and seen to carry no request.
	Spare int
	// Err says why some or all could not be asked.
	Err error
}

// Open returns a Request for the connections that exist now. It lasts until ctx ends.
// Newer ones are left alone, or a client with nowhere else to go would never stop reconnecting.
func (a *Asker) Open(ctx context.Context) *Request {
	return &Request{asker: a, ctx: ctx, since: time.Now(), servers: map[netip.AddrPort]bool{}}
}

// Renew adds the connections that have been opened since.
func (r *Request) Renew() {
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	r.since = time.Now()
}

// Result does not block for longer than one packet takes.
func (r *Request) Result() Result {
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	result := r.result
	if r.asker.tap != nil {
		result.Spare = r.asker.tap.countSpare(r)
	}
	return result
}

func (r *Request) hasEnded() bool { return r.ctx.Err() != nil }

// Offer has a connection in use looked at, if there is room. Each reading of the table offers it again.
func (r *Request) Offer(f *conntrack.Flow) {
	// The order of a picked-up flow's ends is unknown.
	if !f.Established() || f.PickedUp() || f.Shifted() || r.hasEnded() {
		return
	}
	a := r.asker
	a.mu.Lock()
	defer a.mu.Unlock()
	if !f.StartedBefore(r.since) {
		return
	}
	if a.tap == nil {
		if r.result.Err != nil {
			return
		}
		if a.tap, r.result.Err = openTap(a); a.tap == nil {
			return
		}
	}
	a.tap.offer(f, r)
}
