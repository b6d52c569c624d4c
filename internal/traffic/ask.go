package traffic

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/disconnect/ask"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// EditAnnotation, if false, keeps the agent from reading or editing a pod's traffic.
const EditAnnotation = "nodeagent/edit-responses"

const (
	// askAhead is how long before connections get cut their clients are asked, even if new ones may still arrive.
	askAhead = 5 * time.Second
	// proxyUpdate is what kube-proxy gets even then, as a client that it sends back is not asked again soon.
	proxyUpdate = 1500 * time.Millisecond
	// askLapses ends the asking for an entrance that nobody wants it for any more, as its pod was given back.
	askLapses = 10 * time.Second
	// Clients that come back are asked again, as their balancer may only have been slow. Some have nowhere
	// else to go, so the rounds are few, and too far apart to pass for steady traffic.
	askRounds, betweenRounds = 4, 10 * time.Second
)

// AllowsAsking takes a value that is neither true nor false for a no, as whoever set it wanted no default.
func AllowsAsking(annotations map[string]string) bool {
	text, set := annotations[EditAnnotation]
	allowed, _ := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
	return allowed || !set
}

// ShouldAsk reports whether the entrance's clients should be asked to leave. That waits until new connections
// are proved to go elsewhere: those of asked clients would pass for a balancer's traffic, and their end for its
// letting go. cutAt, if set, is when the connections will be cut anyway.
func ShouldAsk(entrance Entrance, verdict Verdict, cutAt time.Time) bool {
	hurry := !cutAt.IsZero() && step.Passed(cutAt.Add(-askAhead)) && (step.Passed(entrance.RemovedAt.Add(proxyUpdate)) || step.Passed(cutAt.Add(-time.Second)))
	return verdict.InUse > 0 && !entrance.RemovedAt.IsZero() && (!verdict.QuietSince.IsZero() || hurry)
}

// Asker asks clients to leave. NewAsker gives the real one.
type Asker func(context.Context) Request

// Request is *ask.Request.
type Request interface {
	Offer(*conntrack.Flow)
	Renew()
	Result() ask.Result
}

// NewAsker returns one that all of an agent's Watchers share.
func NewAsker() Asker {
	asker := &ask.Asker{Reset: disconnect.Reset}
	return func(ctx context.Context) Request { return asker.Open(ctx) }
}

// asking is the Request of one entrance.
type asking struct {
	Request
	stop              context.CancelFunc
	wantedAt, roundAt time.Time
	rounds            int
}

// Ask has the clients of an entrance that is being judged asked to leave, for as long as it is called again.
func (w *Watcher) Ask(entrance Entrance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	entry := w.entrances[entrance.Name]
	if entry == nil || w.options.Asker == nil {
		return
	}
	a, now := &entry.asking, time.Now()
	if a.Request == nil {
		ctx, stop := context.WithCancel(w.ctx)
		*a = asking{Request: w.options.Asker(ctx), stop: stop, roundAt: now, rounds: 1}
	} else if entry.verdict.lastArrival.After(a.roundAt) && now.Sub(a.roundAt) >= betweenRounds && a.rounds < askRounds {
		a.Renew()
		a.roundAt, a.rounds = now, a.rounds+1
	}
	a.wantedAt = now
}

// stopAsking lets a later removal ask anew.
func (e *watched) stopAsking() {
	if e.asking.Request != nil {
		e.asking.stop()
		e.asking = asking{}
	}
}

// request returns nil unless the next reading is to offer the entrance's connections.
func (a asking) request() Request {
	if time.Since(a.wantedAt) > askLapses {
		return nil
	}
	return a.Request
}

// addAsked puts what the asking has done into the entry's verdict.
func (w *Watcher) addAsked(entry *watched) {
	if entry.asking.Request == nil {
		return
	}
	result, verdict := entry.asking.Result(), &entry.verdict
	verdict.Asked, verdict.Reset, verdict.Spare = result.Asked, result.Cut, min(result.Spare, verdict.InUse-verdict.Ongoing)
	if result.Asked > 0 && verdict.InUse > 0 {
		verdict.Detail += fmt.Sprintf(", %d asked to leave", result.Asked)
	}
	if result.Err != nil {
		w.options.Notes.Add(fmt.Sprintf("kept-alive clients could not be asked to leave: %v", result.Err))
	}
}
