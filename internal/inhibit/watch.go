package inhibit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// readBackInterval is the time between looks while logind reloads.
const readBackInterval = 50 * time.Millisecond

var _ trigger.Trigger = (*Shutdown)(nil)

// Watch holds the lock and reports shutdowns until ctx ends. Call it once.
// If a shutdown is pending by then, the lock stays until the notice's Release.
func (s *Shutdown) Watch(ctx context.Context, inbox trigger.Inbox) {
	t := &s.tracker
	defer t.disconnect()
	// kubelet writes a drop-in too, and waits only seconds for its cap to apply. A periodic check would miss that.
	files := newDirWatch(&s.wake)
	defer files.close()

	for reported := false; ctx.Err() == nil; {
		woken := s.wake.Next()
		files.add(string(s.dir))
		err := t.look(ctx)
		if ctx.Err() != nil {
			break
		}
		status, next := s.status, t.pace.check // Only this goroutine writes s.status.
		pending := cmp.Or(t.pending, s.heldByUnit())
		status.Held, status.Cap, status.Pending = err == nil, t.delayCap, pending != nil
		if t.pending != nil {
			s.announced.CompareAndSwap(nil, new(time.Now().Add(t.pending.Start.until())))
		} else if pending == nil {
			s.announced.Store(nil)
		}
		switch {
		case pending != nil:
			if n, changed := s.begin(*pending); changed {
				inbox.Notify(n)
			}
			reported = true
		case err != nil || s.observe:
			s.reviveLogind(ctx)
			if s.end() || (err == nil && !reported) {
				inbox.Withdraw(trigger.Shutdown)
				reported = true
			}
		default:
			wasPending := s.end()
			err = t.hold()
			if wasPending || !reported {
				inbox.Withdraw(trigger.Shutdown)
			}
			reported = true
			for _, dir := range s.raiser.files.dirs() {
				files.add(dir)
			}
			busy, upkeepErr := s.upkeep(ctx)
			err = cmp.Or(err, upkeepErr)
			if busy {
				next = readBackInterval
				// Whoever waits for the first Held should find the cap raised too.
				status.Held = s.status.Held || t.delayCap >= time.Duration(s.raiser.wanted.Load())
			}
		}
		if status.Held {
			if inhibits, err := t.bus.kubeletInhibits(ctx); err == nil {
				// kubelet drops its lock in a shutdown, once it has killed the pods.
				status.KubeletInhibits = inhibits || (status.KubeletInhibits && status.Pending)
			}
		}
		if t.bus != nil && !status.Pending {
			status.BypassedIn = s.bypassedIn(ctx, status.BypassedIn)
		}
		if ctx.Err() == nil {
			s.publish(status, err)
			t.wait(ctx.Done(), woken, t.nextLook(err, next))
		}
	}
	if s.current == nil {
		if t.lock.held() {
			_ = host.WriteFile(s.dir.path(stoppedFile), nil, 0o644) // Without it the keeper merely waits longer.
		}
		t.lock.drop()
	}
	s.publish(s.status, nil)
}

// reviveLogind restarts logind, once, after the system bus was restarted. logind does not
// reconnect by itself, and until it does, neither systemctl nor the agent can reach it.
func (s *Shutdown) reviveLogind(ctx context.Context) {
	t := &s.tracker
	if s.observe || !t.busRestarted || t.bus == nil || !t.bus.isAbsent(ctx) {
		return
	}
	if t.bus.restart(ctx) == nil {
		t.busRestarted = false
		s.log.Info("restarting systemd-logind if it is running, as it has not joined the restarted bus")
	}
}

// upkeep prepares for the next shutdown.
func (s *Shutdown) upkeep(ctx context.Context) (busy bool, err error) {
	if err = s.dir.announce(); err != nil {
		err = fmt.Errorf("the keeper cannot cover for a crash: %w", err)
	}
	_ = s.dir.remove(agentFile) // If this fails, readers ignore the file for its age.
	busy, capErr := s.raiser.maintain(ctx, s.tracker.bus, s.tracker.delayCap)
	return busy, cmp.Or(capErr, err)
}

// begin records a pending shutdown, and returns its notice if anything has changed.
func (s *Shutdown) begin(e pendingShutdown) (n trigger.Notice, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		if s.deadline.until() <= 0 {
			s.deadline = 0
		}
		s.current = &record{Deadline: s.deadline}
	}
	r := s.current
	if r.pendingShutdown == e {
		return trigger.Notice{}, false
	}
	r.pendingShutdown = e
	s.save()

	margin := min(deadlineMargin, time.Duration(e.Ends-e.Start)/5)
	n = trigger.Notice{
		Source:    trigger.Shutdown,
		Reason:    reason(e.Kind),
		Deadline:  time.Now().Add(e.Ends.until() - margin),
		Forced:    true,
		PowersOff: e.Kind == "poweroff" || e.Kind == "halt",
		Release:   func() { s.release(r) },
	}
	if s.observe {
		n.Deadline, n.Release = time.Time{}, nil // The cap is not the one that a drain would have had.
		return n, true
	}
	s.log.Info(n.Reason, "timeLeft", time.Until(n.Deadline).Round(time.Second), "locked", s.tracker.lock.held())
	return n, true
}

// end forgets the pending shutdown, and reports whether there was one.
func (s *Shutdown) end() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return false
	}
	s.log.Info("the shutdown was cancelled")
	s.current, s.deadline = nil, 0
	_ = s.dir.remove(agentFile) // Otherwise Hold would read Released in it during the next shutdown.
	s.wake.Wake()
	return true
}

func (s *Shutdown) publish(status Status, problem error) {
	status.Held, status.Problem = status.Held && s.tracker.lock.held(), ""
	if problem != nil {
		status.Problem = problem.Error()
	}
	s.mu.Lock()
	old := s.status
	// logind goes away in the shutdown that was let through, which is no cause for alarm.
	expected := s.current != nil && s.current.Released
	s.status = status
	s.mu.Unlock()

	if status.Problem != old.Problem && problem != nil && !expected {
		s.log.Warn("protection against a shutdown is impaired", "problem", problem)
	}
	if status != old && s.onChange != nil {
		s.onChange()
	}
}

func reason(kind string) string {
	switch kind {
	case "poweroff":
		return "the system is powering off"
	case "reboot", "kexec", "soft-reboot":
		return "the system is rebooting"
	case "halt":
		return "the system is halting"
	default: // logind before version 255 does not say.
		return "the system is powering off or rebooting"
	}
}
