package drain

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/step"
)

const (
	peersInterval = 5 * time.Second
	// peersTimeout is short because the balancers can be left without the API server.
	peersTimeout = 2 * time.Second
)

// session is what the steps of one drain share.
type session struct {
	Parts
	notes  *step.Notes
	wake   *step.Signal
	budget atomic.Pointer[step.Budget]
	// end stops the parts' watches.
	end context.CancelFunc

	peersMu   sync.Mutex
	peersDue  step.Pace
	lastPeers Peers
}

func (s *session) setBudget(budget step.Budget) {
	s.budget.Store(&budget)
	s.wake.Wake()
}

// peers assumes that there are some until the API server says otherwise.
func (s *session) peers(ctx context.Context, budget step.Budget) Peers {
	s.peersMu.Lock()
	defer s.peersMu.Unlock()
	if s.peersDue.Due(peersInterval) {
		ctx, cancel := context.WithTimeout(ctx, peersTimeout)
		defer cancel()
		if peers, err := s.Node.Peers(ctx); err == nil {
			s.lastPeers = peers
		}
	}
	if budget.Replaced {
		return Peers{Pods: true, Traffic: true, TrafficInZone: true, ControlPlane: s.lastPeers.ControlPlane}
	}
	return s.lastPeers
}

func (s *session) outlook(ctx context.Context, budget step.Budget) lbderegister.Outlook {
	peers := s.peers(ctx, budget)
	return lbderegister.Outlook{Alone: !peers.Traffic, InZone: peers.TrafficInZone, Hopeless: s.Pods.Hopeless, KeepLast: peers.ControlPlane}
}
