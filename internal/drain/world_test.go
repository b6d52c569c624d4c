package drain

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// world is the cluster and the balancers. It outlives an agent.
type world struct {
	// drainedBefore is what the entrances were last told.
	drainedBefore bool

	mu     sync.Mutex
	faults map[string]fault
	calls  map[string]int
	// broke reports a call that came too soon.
	broke func(format string, args ...any)
	// mayForce says whether a forced notice stands.
	mayForce func() bool

	alone, budgetBlocks bool
	// lag is how long balancers go on sending, and moveTakes how long the pods need.
	lag, moveTakes time.Duration
	// latePort means that there is no entrance until the balancers have been asked.
	latePort bool
	// othersLeaveUntil is when a turn comes free.
	othersLeaveUntil time.Time
	hasTurn          bool

	marks
	labeledAt         time.Time
	moved, overridden bool
	stoppedAt         time.Time
	// hookHoldsUntil is when a hook sees the traffic go of a pod that somebody else has stopped.
	hookHoldsUntil time.Time
	// direct means that the balancers reach a pod through this node alone. cutOff means that it stopped while they did.
	direct, cutOff bool
}

type marks struct{ cordoned, labeled, removed, detached bool }

// fault is how one call misbehaves between two moments. A zero until means for ever.
type fault struct {
	from, until time.Time
	// delay ends with the call's context. ignoresCtx does not, and the call still takes effect.
	delay, ignoresCtx time.Duration
	fails             bool
}

var errRefused = errors.New("refused")

func (w *world) with(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) trafficLeft() bool { return w.labeled && step.Passed(w.labeledAt.Add(w.lag)) }

// fakeParts are the parts of one drain.
type fakeParts struct {
	*world
	// process ends when the agent does.
	process context.Context

	checked, stays, asked bool
	moveBegan             time.Time
	// stopped is what these parts know of the pod that they stopped.
	stopped []ledger.Entry
}

// call runs effect, with the world locked, unless the call's fault prevents it.
func (p *fakeParts) call(ctx context.Context, name string, effect func()) error {
	var f fault
	p.with(func() {
		p.calls[name]++
		if due := p.faults[name]; step.Passed(due.from) && (due.until.IsZero() || !step.Passed(due.until)) {
			f = due
		}
	})
	if ctx.Err() != nil || f.delay > 0 && !step.Pause(ctx, nil, f.delay) {
		return ctx.Err()
	}
	if f.ignoresCtx > 0 && !step.Pause(p.process, nil, f.ignoresCtx) || f.fails {
		return errRefused
	}
	p.with(effect)
	return nil
}

// answer is call for a step, which is done unless effect names something to wait for.
func (p *fakeParts) answer(ctx context.Context, name string, effect func() (waiting string)) step.Answer {
	waiting := ""
	if err := p.call(ctx, name, func() { waiting = effect() }); err != nil {
		return step.WaitingForAPI(err)
	}
	if waiting != "" {
		return step.Waiting(waiting)
	}
	return step.Done(name)
}

func (p *fakeParts) set(ctx context.Context, name string, mark *bool, to bool) step.Answer {
	return p.answer(ctx, name, func() string { *mark = to; return "" })
}

func (p *fakeParts) Cordon(ctx context.Context) error {
	return p.call(ctx, "cordon", func() { p.cordoned = true })
}

func (p *fakeParts) Uncordon(ctx context.Context) error {
	return p.call(ctx, "uncordon", func() { p.cordoned = false })
}

func (p *fakeParts) Peers(ctx context.Context) (peers Peers, err error) {
	err = p.call(ctx, "peers", func() { peers = Peers{Pods: !p.alone, Traffic: !p.alone, TrafficInZone: !p.alone} })
	return peers, err
}

func (p *fakeParts) Take(ctx context.Context, _ bool) (holders []string, err error) {
	err = p.call(ctx, "turn", func() {
		if p.hasTurn = step.Passed(p.othersLeaveUntil); !p.hasTurn {
			holders = []string{"n2"}
		}
	})
	return holders, err
}

func (p *fakeParts) HasLeftBalancers() bool   { return false }
func (p *fakeParts) Pass(ctx context.Context) { _ = p.call(ctx, "pass", func() { p.hasTurn = false }) }

func (p *fakeParts) Keep(ctx context.Context, _ bool) {
	_ = p.call(ctx, "keep", func() { p.hasTurn = false })
}

func (p *fakeParts) NodePorts() []uint16             { return nil }
func (p *fakeParts) AwaitSuccessors([]uint16) string { return "" }
func (p *fakeParts) NoEndpointElsewhere() []uint16   { return nil }
func (p *fakeParts) Serving() []lbderegister.Pod     { return nil }

func (p *fakeParts) Check(deadlines step.Deadlines, capacity lbderegister.PeerCapacity) step.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.alone && !capacity.Alone && !step.Passed(deadlines.PeerBy()) {
		return step.Waiting("another healthy target")
	}
	p.checked, p.stays = true, capacity.Alone
	return step.Done("")
}

func (p *fakeParts) SetLabel(ctx context.Context, _ step.Deadlines) step.Answer {
	return p.answer(ctx, "label", func() string {
		if !p.checked {
			p.broke("the label was set before the check")
		}
		if !p.labeled && !p.stays {
			p.labeled, p.labeledAt = true, time.Now()
		}
		return ""
	})
}

// Deregister does not block, and fails for good, as the real one does.
func (p *fakeParts) Deregister(step.Deadlines, lbderegister.PeerCapacity) step.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.faults["deregister"]
	switch {
	case !p.checked:
		p.broke("the balancers were left before the check")
	case !step.Passed(f.from.Add(f.delay)):
		return step.Waiting("the balancers")
	}
	if p.asked = true; f.fails {
		return step.Failed(errRefused)
	}
	p.removed = !p.stays
	return step.Done("")
}

func (p *fakeParts) RemoveLabel(ctx context.Context, _ step.Deadlines) step.Answer {
	return p.set(ctx, "unlabel", &p.labeled, false)
}

func (p *fakeParts) Restore(ctx context.Context, _ []lbderegister.Pod) step.Answer {
	return p.set(ctx, "restore", &p.removed, false)
}

func (p *fakeParts) Move(ctx context.Context, deadlines step.Deadlines, _ lbderegister.NodeRemovals) step.Answer {
	if deadlines.Forced && ctx.Err() == nil && !p.mayForce() {
		p.broke("the pods were forced out with no forced notice")
	}
	return p.answer(ctx, "move", func() string {
		if deadlines.Alone || p.moved && (p.budgetBlocks || p.direct) {
			return ""
		}
		if p.moveBegan.IsZero() {
			p.moveBegan, p.detached = time.Now(), true
		}
		// Like the real ones, this pod goes by what the drain tells it, and not by the world.
		mustStop := deadlines.Forced && step.Passed(deadlines.StopBy(5*time.Second))
		if !mustStop && (p.budgetBlocks || time.Since(p.moveBegan) < p.moveTakes || p.direct && !deadlines.EntrancesDrained) {
			return "a pod"
		}
		facts := ledger.Pod{Name: "default/web", Traffic: ledger.Traffic{Quiet: !p.direct || deadlines.EntrancesDrained}}
		if p.overridden = p.budgetBlocks; p.overridden {
			facts.Overrode = "a budget"
		}
		if p.cutOff = p.direct && !p.trafficLeft(); p.cutOff && !mustStop && !p.stays {
			p.broke("a pod was stopped while a balancer still sent to it, with time to spare")
		}
		p.stopped = []ledger.Entry{facts.Entry()}
		p.moved, p.detached, p.stoppedAt = true, false, time.Now()
		return ""
	})
}

func (p *fakeParts) Confirm(context.Context) {}
func (p *fakeParts) KeepMarks()              { p.with(func() { p.calls["keepMarks"]++ }) }

type podLedger struct{ parts *fakeParts }

func (l podLedger) Stopped() (entries []ledger.Entry) {
	l.parts.with(func() {
		if entries = l.parts.stopped; time.Now().Before(l.parts.hookHoldsUntil) {
			entries = []ledger.Entry{ledger.Pod{Name: "default/held", InServices: []string{"web"}}.Entry()}
		}
	})
	return entries
}

func (l podLedger) Ledger(deadlines step.Deadlines) []ledger.Entry {
	if deadlines.Alone {
		return []ledger.Entry{ledger.Pod{Name: "default/web", NotMoved: "it is alone"}.Entry()}
	}
	return l.Stopped()
}

func (p *fakeParts) Ledger(lbderegister.NodeRemovals) (entries []ledger.Entry) {
	p.with(func() {
		entrance := ledger.Entrance{Name: "port", Removed: p.labeled, Stays: p.stays, Traffic: ledger.Traffic{Quiet: p.trafficLeft()}}
		entries = []ledger.Entry{entrance.Entry()}
	})
	return entries
}

func (p *fakeParts) AwaitVolumes(ctx context.Context, _ step.Deadlines) step.Answer {
	return p.answer(ctx, "volumes", func() string { return "" })
}

func (p *fakeParts) Settle(ctx context.Context, _ step.Deadlines, _ lbderegister.NodeRemovals) step.Answer {
	return p.answer(ctx, "settle", func() string { p.detached, p.moved = false, false; return "" })
}

func (p *fakeParts) GiveBack(ctx context.Context, _ step.Deadlines) step.Answer {
	return p.set(ctx, "giveBack", &p.detached, false)
}

func (p *fakeParts) Drain(ctx context.Context, deadlines step.Deadlines, _ lbderegister.NodeRemovals) step.Answer {
	p.with(func() { p.drainedBefore = !deadlines.DrainedAt.IsZero() })
	return p.answer(ctx, "traffic", func() string {
		if p.stays || p.latePort && !p.asked || p.trafficLeft() {
			return ""
		}
		return "an entrance"
	})
}

func (p *fakeParts) Close(ctx context.Context, deadlines step.Deadlines, _ lbderegister.NodeRemovals) step.Answer {
	err := p.call(ctx, "close", func() {
		if !p.stays && !p.trafficLeft() && !step.Passed(deadlines.CloseBy()) && p.faults["close"].ignoresCtx == 0 {
			p.broke("flows were closed before the traffic had left")
		}
	})
	if err != nil {
		return step.Failed(err)
	}
	return step.Done("closed")
}

func (*fakeParts) NodeRemovals() lbderegister.NodeRemovals { return lbderegister.NodeRemovals{} }
func (*fakeParts) Recheck(uint16)                          {}
func (*fakeParts) PortsStillUsed() []uint16                { return nil }
