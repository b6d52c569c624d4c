package drain

import (
	"context"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// session is what the steps of one drain share.
type session struct {
	// journaled names the pods whose problems it has put in the journal. Only the Drainer's goroutine uses it.
	journaled []string
	Parts
	notes     *step.Notes
	wake      *step.Signal
	peerCache *peerCache
	// end stops the parts' watches.
	end context.CancelFunc
	// movesNoPods means that the settings leave the pods where they are.
	movesNoPods bool

	// uncordonBy ends the tries at taking the cordon back. Only movePods touches these.
	uncordonBy time.Time
	uncordoned bool
	// lastLook is what the closing step last heard of the entrances.
	lastLook step.Answer

	mu    sync.Mutex
	facts facts
}

// facts are what the steps have found out. No step's order depends on them: that is in the sequence.
type facts struct {
	step.Deadlines
	// queued means that the node has had to wait for its turn.
	queued bool
	// hadPeers means that the check found somewhere else for the traffic to go.
	hadPeers bool
	// podsDone are the deadlines under which the pods' step ended, once it has.
	podsDone *step.Deadlines
}

func (f facts) queueing() bool { return f.queued && f.TurnAt.IsZero() }

func newSession(parts Parts, notes *step.Notes, wake *step.Signal) *session {
	s := &session{Parts: parts, notes: notes, wake: wake, peerCache: newPeerCache(parts.Node), movesNoPods: parts.Pods == nil}
	if s.movesNoPods {
		s.Pods = podsStay{}
	}
	return s
}

func (s *session) known() facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

func (s *session) learn(change func(*facts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
}

func (s *session) deadlines() step.Deadlines { return s.known().Deadlines }

// setDeadlines takes what the notices say, and keeps what the steps have found.
func (s *session) setDeadlines(d step.Deadlines) {
	s.learn(func(f *facts) {
		d.Alone, d.EntrancesDrained, d.TurnAt = f.Alone, f.EntrancesDrained, f.TurnAt
		f.Deadlines = d
	})
	s.wake.Wake()
}
