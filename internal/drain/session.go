package drain

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	// The interval between looks at the peers grows, as nodes that leave together start together.
	firstPeersInterval, peersInterval = 250 * time.Millisecond, 5 * time.Second
	// peersTimeout is short because the balancers can be left without the API server.
	peersTimeout = 2 * time.Second
	// replacedWithin is how long a promised machine is believed in. A scale-in promises one too.
	replacedWithin = 10 * time.Minute
)

// session is what the steps of one drain share.
type session struct {
	Parts
	notes  *step.Notes
	wake   *step.Signal
	budget atomic.Pointer[step.Deadlines]
	// end stops the parts' watches.
	end context.CancelFunc

	// labelOnly means that the settings leave the pods where they are.
	labelOnly bool
	// lastNode means that the node stays uncordoned and keeps its pods.
	lastNode atomic.Bool
	// uncordonBy ends the tries at taking the cordon back. Only movePods touches these.
	uncordonBy time.Time
	uncordoned bool
	// queued means that the node has had to wait for its turn.
	queued atomic.Bool
	turnAt atomic.Pointer[time.Time]
	// hadPeers means that the check found somewhere else for the traffic to go.
	hadPeers atomic.Bool
	// entrancesDrained means that the steps deregister and traffic have ended, and that the latter still holds.
	deregistered, trafficDone, entrancesDrained atomic.Bool
	// podsDone is the budget under which the pods' step ended, once it has.
	podsDone atomic.Pointer[step.Deadlines]
	// lastLook is what the closing step last heard of the entrances.
	lastLook step.Answer

	// peersTurn is no mutex, as a step that waits for it must still stop when it is told to.
	peersTurn  *semaphore.Weighted
	peersAt    time.Time
	peersPause time.Duration
	peersStale atomic.Bool
	lastPeers  atomic.Pointer[Peers]
	apiAnswers atomic.Bool
}

func newSession(log *slog.Logger, end context.CancelFunc) *session {
	s := &session{notes: &step.Notes{Log: log}, wake: new(step.Signal), end: end, peersTurn: semaphore.NewWeighted(1)}
	s.lastPeers.Store(&Peers{Pods: true, Traffic: true, TrafficInZone: true})
	return s
}

func (s *session) setBudget(budget step.Deadlines) {
	s.budget.Store(&budget)
	s.wake.Wake()
}

func (s *session) currentBudget() step.Deadlines {
	budget := *s.budget.Load()
	budget.Alone, budget.EntrancesDrained = s.lastNode.Load(), s.entrancesDrained.Load()
	if at := s.turnAt.Load(); at != nil {
		budget.TurnAt = *at
	}
	return budget
}

// peers assumes that there are some until the API server says otherwise.
func (s *session) peers(ctx context.Context, budget step.Deadlines) Peers {
	s.askForPeers(ctx)
	peers := *s.lastPeers.Load()
	if budget.Replaced && !step.Passed(budget.Start.Add(replacedWithin)) {
		peers.Pods, peers.Traffic, peers.TrafficInZone = true, true, true
	}
	return peers
}

func (s *session) askForPeers(ctx context.Context) {
	if s.peersTurn.Acquire(ctx, 1) != nil {
		return
	}
	defer s.peersTurn.Release(1)
	if !s.peersStale.Swap(false) && !step.Passed(s.peersAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, peersTimeout)
	defer cancel()
	peers, err := s.Node.Peers(ctx)
	if s.peersPause = min(max(2*s.peersPause, firstPeersInterval), peersInterval); err == nil {
		s.lastPeers.Store(&peers)
	} else {
		s.peersPause = peersInterval // each look holds up the steps that ask
	}
	s.peersAt = time.Now().Add(s.peersPause)
	s.apiAnswers.Store(err == nil)
}

func (s *session) outlook(ctx context.Context, budget step.Deadlines) lbderegister.PeerCapacity {
	peers := s.peers(ctx, budget)
	return lbderegister.PeerCapacity{Alone: !peers.Traffic, InZone: peers.TrafficInZone, NoEndpointElsewhere: s.Pods.NoEndpointElsewhere(), KeepLast: peers.ControlPlane}
}
