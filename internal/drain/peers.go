package drain

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// peersTimeout is short because the balancers can be left without the API server.
	peersTimeout = 2 * time.Second
	// replacedWithin is how long the drain counts on a machine that is said to be starting. A scale-in's notice says so too, and none comes.
	replacedWithin = 10 * time.Minute
)

// peerCache spaces out the looks at the other nodes. It assumes that there are some until the API server says otherwise.
type peerCache struct {
	node Node
	// asking is no mutex, as a step that waits for it must still stop when it is told to. It guards the next two.
	asking *semaphore.Weighted
	due    time.Time
	// interval grows, as nodes that leave together start together.
	interval step.Backoff

	last              atomic.Pointer[Peers]
	stale, apiAnswers atomic.Bool
}

func newPeerCache(node Node) *peerCache {
	c := &peerCache{node: node, asking: semaphore.NewWeighted(1), interval: step.Backoff{First: 250 * time.Millisecond, Longest: 5 * time.Second}}
	c.last.Store(&Peers{Pods: true, Traffic: true, TrafficInZone: true})
	return c
}

func (c *peerCache) refresh(ctx context.Context) {
	if c.asking.Acquire(ctx, 1) != nil {
		return
	}
	defer c.asking.Release(1)
	if !c.stale.Swap(false) && !step.Passed(c.due) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, peersTimeout)
	defer cancel()
	peers, err := c.node.Peers(ctx)
	if err == nil {
		c.last.Store(&peers)
	} else {
		c.interval.First = c.interval.Longest // each look holds up the steps that ask
	}
	c.due = time.Now().Add(c.interval.Next())
	c.apiAnswers.Store(err == nil)
}

func (s *session) peers(ctx context.Context, deadlines step.Deadlines) Peers {
	s.peerCache.refresh(ctx)
	peers := *s.peerCache.last.Load()
	if deadlines.Replaced && !step.Passed(deadlines.Start.Add(replacedWithin)) {
		peers.Pods, peers.Traffic, peers.TrafficInZone = true, true, true
	}
	return peers
}

func (s *session) capacity(ctx context.Context, deadlines step.Deadlines) lbderegister.PeerCapacity {
	peers := s.peers(ctx, deadlines)
	return lbderegister.PeerCapacity{Alone: !peers.Traffic, InZone: peers.TrafficInZone, NoEndpointElsewhere: s.Pods.NoEndpointElsewhere(), KeepLast: peers.ControlPlane}
}
