package drain

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// takeTurn waits while too many other nodes are leaving. A forced drain waits only while it can afford to.
func (s *session) takeTurn(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if peers := s.peers(ctx, deadlines); !peers.Pods && !peers.Traffic {
		return step.Done("none needed, as no other node stays")
	}
	queued := s.known().queued
	if deadlines.Forced && !s.peerCache.apiAnswers.Load() && !queued {
		return s.outOfTurn("the API server does not answer")
	}
	callCtx, cancel := context.WithTimeout(ctx, peersTimeout)
	defer cancel()
	holders, err := s.Turns.Take(callCtx, deadlines.Forced)
	if err == nil && len(holders) == 0 {
		s.endQueueing()
		return step.Done("")
	}
	switch {
	case s.KubeletStopsPods():
		return s.outOfTurn("kubelet is stopping the pods")
	case s.Node.HasLeftBalancers():
		return s.outOfTurn("the node has left its balancers already")
	case apierrors.IsForbidden(err), err != nil && deadlines.Forced && !queued:
		return s.outOfTurn(fmt.Sprint("none can be taken: ", err))
	case deadlines.Forced && step.Passed(deadlines.TurnBy()):
		s.notes.Add("leaving out of turn, as the deadline allows no more waiting")
		return s.outOfTurn("the deadline allows no more waiting")
	case err != nil:
		return step.WaitingForAPI(err)
	}
	s.learn(func(f *facts) { f.queued = true })
	return step.Waiting("its turn, after " + step.List(holders))
}

func (s *session) outOfTurn(why string) step.Answer {
	s.endQueueing()
	return step.Done("not waited for, as " + why)
}

// endQueueing has the later steps start afresh: other nodes have left meanwhile, and time has passed.
func (s *session) endQueueing() {
	if s.known().queued {
		s.peerCache.stale.Store(true)
		s.learn(func(f *facts) { f.TurnAt = time.Now() })
	}
}
