// Package drain is the sequence by which a node leaves, and the way back. Start reading here.
package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// leave is the drain. A step starts when those that it comes after have ended, well or not, so one
// that fails stops no other. The lock is held from start-up, and released when all have ended.
func (s *session) leave() []entry {
	return []entry{
		{name: "cordon", do: s.cordon},
		{name: "turn", do: s.takeTurn},
		{name: "check", do: s.check, after: []string{"turn"}},
		{name: "label", do: s.Balancers.SetLabel, after: []string{"check"}},
		{name: "deregister", do: s.deregister, after: []string{"check"}},
		// A pod that the node's own entrances lead to stops last, once the balancers have stopped sending there.
		{name: "pods", do: s.movePods, after: []string{"cordon", "turn"}, then: s.moveLastPods, thenAfter: []string{"deregister", "traffic"}},
		{name: "volumes", do: s.Pods.AwaitVolumes, after: []string{"pods"}},
		{name: "traffic", do: s.awaitTraffic},
		{name: "tidy", do: s.Pods.GiveBack, after: []string{"pods"}, closing: true},
		{name: "close", do: s.close, after: []string{"label", "deregister", "volumes", "traffic"}, closing: true},
	}
}

// comeBack undoes a drain. It also runs at a start with none to resume, as it changes only what the agent marked.
func (s *session) comeBack() []entry {
	return []entry{
		{name: "uncordon", do: s.uncordon},
		{name: "pods", do: s.settlePods},
		{name: "label", do: s.Balancers.RemoveLabel, after: []string{"pods"}},
		{name: "register", do: s.register, after: []string{"pods"}},
	}
}

const (
	podsMoveOff   = "the setting pods.move is off"
	nowhereToRun  = "no other node can run the pods"
	nowhereToSend = "no other node can take the traffic"
	// uncordonPatience is short because what refuses the write may be on a node that has gone off.
	uncordonPatience = 10 * time.Second
)

// cordon leaves a last node alone: the cluster must be able to boot again by itself.
func (s *session) cordon(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if !s.peers(ctx, deadlines).Pods {
		s.learn(func(f *facts) { f.Alone = true })
		return step.Done("not cordoned, as " + nowhereToRun)
	}
	switch err := s.Node.Cordon(ctx); {
	case err == nil:
		return step.Done("")
	case deadlines.Forced && step.Passed(deadlines.PeerBy()) && s.peerCache.apiAnswers.Load():
		// Only this write is refused, and the pods must still stop cleanly.
		return step.Failed(err)
	default:
		return step.WaitingForAPI(err)
	}
}

// check waits until the node's traffic has somewhere else to go.
func (s *session) check(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if deadlines.Tentative {
		return step.Waiting("the Node to be deleted, as its new node may not be there yet")
	}
	capacity := s.capacity(ctx, deadlines)
	answer := s.Balancers.Check(deadlines, capacity)
	if capacity.Alone && !answer.IsWaiting() {
		s.notes.Add("the node stays in its balancers, as " + nowhereToSend)
	}
	s.learn(func(f *facts) { f.hadPeers = !capacity.Alone && !answer.IsWaiting() })
	if answer.IsWaiting() || step.Passed(deadlines.PeerBy()) && !deadlines.ByOthers || !s.peers(ctx, deadlines).Pods {
		return answer
	}
	if waiting := s.Pods.AwaitSuccessors(s.Balancers.NodePorts()); waiting != "" {
		return step.Waiting(waiting)
	}
	return answer
}

func (s *session) deregister(ctx context.Context, deadlines step.Deadlines) step.Answer {
	return s.Balancers.Deregister(deadlines, s.capacity(ctx, deadlines))
}

// movePods moves those that can leave. Then, if the machine goes, those that stay leave their Services.
func (s *session) movePods(ctx context.Context, deadlines step.Deadlines) step.Answer {
	// Without a cordon the pods would come straight back, even if a peer has turned up since.
	if deadlines.Alone || !s.peers(ctx, deadlines).Pods {
		if answer := s.stayAsLastNode(ctx, deadlines); answer.State != step.StateDone {
			return answer
		}
	}
	// Asking for peers takes time, in which a forced notice may have been withdrawn.
	deadlines = s.deadlines()
	answer := s.Pods.Move(ctx, deadlines, s.Balancers.NodeRemovals())
	if answer.State == step.StateDone {
		s.learn(func(f *facts) { f.podsDone = &deadlines })
		if deadlines.Alone {
			answer.Text = "not moved, as " + nowhereToRun
		}
	}
	return answer
}

// moveLastPods looks at the entrances once more first, as a balancer that was found late can have added one.
func (s *session) moveLastPods(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if !deadlines.EntrancesDrained && s.drainEntrances(ctx, deadlines).State == step.StateDone {
		s.learn(func(f *facts) { f.EntrancesDrained = true })
	}
	return s.movePods(ctx, deadlines)
}

// stayAsLastNode takes the cordon back, as the other nodes may have started to leave since it was set.
func (s *session) stayAsLastNode(ctx context.Context, deadlines step.Deadlines) step.Answer {
	s.learn(func(f *facts) { f.Alone = true })
	s.notes.Add("the pods stay, as " + nowhereToRun)
	if s.uncordoned {
		return step.Done("")
	}
	if s.uncordonBy.IsZero() {
		s.uncordonBy = time.Now().Add(uncordonPatience)
	}
	switch err := s.Node.Uncordon(ctx); {
	case err == nil:
		s.uncordoned = true
		return step.Done("")
	case deadlines.Forced && step.Passed(s.uncordonBy):
		return step.Failed(fmt.Errorf("take the cordon back: %w", err))
	default:
		return step.WaitingForAPI(err)
	}
}

// awaitTraffic stops waiting for the label to work if every other node has started to leave since.
func (s *session) awaitTraffic(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if deadlines.Forced && s.known().hadPeers {
		if capacity := s.capacity(ctx, deadlines); capacity.Alone {
			s.Balancers.Check(deadlines, capacity)
			s.notes.Add("not waiting for the label to work, as " + nowhereToSend)
		}
	}
	return s.drainEntrances(ctx, deadlines)
}

// close looks again: a balancer found late can have added an entrance, and a shutdown that has joined
// a requested drain takes the pods that stay along.
func (s *session) close(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if !step.Passed(deadlines.CloseBy()) {
		s.lastLook = s.drainEntrances(ctx, deadlines)
		if done := s.known().podsDone; !s.lastLook.IsWaiting() && done != nil && !done.SameKind(deadlines) {
			s.lastLook = s.moveLastPods(ctx, deadlines)
		}
		if s.lastLook.IsWaiting() {
			return s.lastLook
		}
		s.Pods.Confirm(ctx)
	}
	answer := s.Entrances.Close(ctx, deadlines, s.Balancers.NodeRemovals())
	if answer.State == step.StateDone && s.lastLook.IsWaiting() {
		return step.Failed(fmt.Errorf("%s, while still waiting for %s", answer.Text, s.lastLook.Text))
	}
	return answer
}

func (s *session) uncordon(ctx context.Context, _ step.Deadlines) step.Answer {
	if err := s.Node.Uncordon(ctx); err != nil {
		return step.WaitingForAPI(err)
	}
	return step.Done("")
}

func (s *session) register(ctx context.Context, _ step.Deadlines) step.Answer {
	return s.Balancers.Restore(ctx, s.Pods.Serving())
}

// drainEntrances also has the balancers of a port read again if they seem to have gone on sending to it.
func (s *session) drainEntrances(ctx context.Context, deadlines step.Deadlines) step.Answer {
	answer := s.Entrances.Drain(ctx, deadlines, s.Balancers.NodeRemovals())
	for _, port := range s.Entrances.PortsStillUsed() {
		s.Balancers.Recheck(port)
	}
	return answer
}

func (s *session) settlePods(ctx context.Context, deadlines step.Deadlines) step.Answer {
	return s.Pods.Settle(ctx, deadlines, s.Balancers.NodeRemovals())
}
