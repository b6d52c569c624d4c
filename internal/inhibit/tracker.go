package inhibit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// tracker is what the agent and the keeper have in common: it keeps a connection and a lock, and
// knows whether a shutdown is pending. One goroutine uses it; only the lock is shared.
type tracker struct {
	address  string
	who, why string
	dir      runDir
	pace     pace
	log      *slog.Logger
	lock     lock

	bus          *logind
	owner        string        // logind's unique name, the only sender to believe
	relock       bool          // the lock is from an earlier logind, which may have forgotten it
	answered     bool          // logind has answered at some time
	busRestarted bool          // logind answered on an earlier connection, and not yet on this one
	heard        bool          // a signal announced a shutdown since the last look
	known        dbus.Sequence // signals before this are about the shutdown that is known already
	kind         string        // from the latest signal
	backoff      step.Backoff
	idle         instant // no shutdown was pending then
	delayCap     time.Duration
	pending      *pendingShutdown
}

// look brings pending and delayCap up to date. If it fails they stay as they were, except that a
// shutdown which logind has signalled counts even when logind answers no more.
func (t *tracker) look(ctx context.Context) error {
	began, heard := now(), t.heard
	t.heard = false
	pending, err := t.ask(ctx)
	switch {
	case err == nil && !pending:
		t.idle, t.pending, t.kind, t.known = began, nil, "", 0
	case heard || (err == nil && t.pending == nil):
		e := pendingShutdown{Idle: t.idle, Start: began, Ends: began.add(t.delayCap)}
		var ends instant
		if err == nil {
			e.Kind, ends = t.bus.delayEnd(ctx, t.delayCap)
		}
		if !heard {
			e = t.recall(e, ends)
		}
		e.Ends = cmp.Or(ends, e.Ends)
		t.pending = &e
	}
	if t.pending != nil {
		t.pending.Kind = cmp.Or(t.kind, t.pending.Kind)
	}
	return err
}

func (t *tracker) ask(ctx context.Context) (pending bool, err error) {
	if t.bus == nil {
		if t.bus, err = dial(ctx, t.address); err != nil {
			return false, err
		}
		t.owner, t.known, t.relock, t.busRestarted = "", 0, true, t.answered
	}
	pending, at, err := t.bus.preparing(ctx)
	var delayCap time.Duration
	if err == nil {
		delayCap, err = t.bus.delayCap(ctx)
	}
	if err == nil && t.owner == "" {
		t.owner, err = t.bus.owner(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("systemd-logind does not answer: %w", err)
	}
	if pending && t.known == 0 {
		t.known = at
	}
	t.delayCap, t.answered, t.busRestarted = delayCap, true, false
	return pending, nil
}

// recall finds out when a shutdown began whose signal this process missed.
// ends is when logind says that it stops waiting, or zero.
func (t *tracker) recall(guess pendingShutdown, ends instant) pendingShutdown {
	var found *pendingShutdown
	for _, name := range []string{agentFile, keeperFile} {
		r, ok := t.dir.read(name, t.idle)
		if !ok || (ends != 0 && time.Duration(r.Ends-ends).Abs() > time.Second) {
			continue
		}
		// If this record's writer saw none pending after the other record's start, that shutdown was cancelled.
		if found == nil || r.Idle > found.Start {
			found = &r.pendingShutdown
		}
	}
	if found == nil {
		return guess
	}
	found.Kind = cmp.Or(found.Kind, guess.Kind)
	return *found
}

// hold takes the lock unless it is held. Call it after a look that found no shutdown pending.
func (t *tracker) hold() error {
	if t.lock.held() && !t.relock {
		return nil
	}
	fd, err := t.bus.inhibit(t.who, t.why)
	if err != nil {
		return fmt.Errorf("logind gives no delay lock: %w", err)
	}
	t.lock.replace(fd)
	t.relock = false
	t.log.Info("holding the shutdown delay lock", "who", t.who)
	return nil
}

// nextLook returns how long to wait after a round that ended in err. idle applies if all is well.
func (t *tracker) nextLook(err error, idle time.Duration) time.Duration {
	t.backoff.First, t.backoff.Longest = t.pace.poll, t.pace.check
	if err == nil {
		t.backoff.Reset()
	} else {
		idle = t.backoff.Next()
	}
	if t.pending != nil {
		return t.pace.poll
	}
	return idle
}

// wait returns when there is a reason to look again.
func (t *tracker) wait(done, woken <-chan struct{}, atMost time.Duration) {
	var signals chan *dbus.Signal
	if t.bus != nil {
		signals = t.bus.signals
	}
	timer := time.NewTimer(atMost)
	defer timer.Stop()
	for {
		select {
		case signal, connected := <-signals:
			if !connected {
				t.disconnect()
			} else if !t.hear(signal) {
				continue
			}
		case <-done:
		case <-woken:
		case <-timer.C:
		}
		return
	}
}

// hear reports whether a signal calls for a look. It checks the sender, as anyone on the bus can send one.
func (t *tracker) hear(signal *dbus.Signal) bool {
	if signal.Sender == busName && signal.Name == busName+".NameOwnerChanged" {
		var name, before, owner string
		if dbus.Store(signal.Body, &name, &before, &owner) != nil || name != logindName {
			return false
		}
		t.owner, t.relock = owner, true
		return true
	}
	if t.owner == "" || signal.Sender != t.owner {
		return false
	}
	var starting bool
	switch signal.Name {
	case manager + ".PrepareForShutdownWithMetadata": // The plain signal follows.
		var metadata map[string]dbus.Variant
		if dbus.Store(signal.Body, &starting, &metadata) == nil && starting {
			t.kind, _ = metadata["type"].Value().(string)
		}
	case manager + ".PrepareForShutdown":
		if dbus.Store(signal.Body, &starting) == nil && starting && signal.Sequence > t.known {
			t.heard, t.known = true, 0
		}
		return true
	}
	return false
}

// disconnect leaves the lock alone: it does not depend on the connection.
func (t *tracker) disconnect() {
	if t.bus != nil {
		t.bus.close()
		t.bus = nil
	}
}
