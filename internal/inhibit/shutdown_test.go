package inhibit

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

// wantDeadline checks that the shutdown was taken to begin between from and to, with a cap of a minute.
func wantDeadline(t *testing.T, n trigger.Notice, from, to time.Time) {
	t.Helper()
	const slack = 200 * time.Millisecond
	start := n.Deadline.Add(deadlineMargin - time.Minute)
	if start.Before(from.Add(-slack)) || start.After(to.Add(slack)) {
		t.Errorf("the deadline is off by %s", start.Sub(from))
	}
}

func TestShutdownIsHeldUntilRelease(t *testing.T) {
	for _, c := range []struct {
		kind   string
		modern bool
		reason string
	}{
		{"poweroff", true, "the system is powering off"},
		{"reboot", true, "the system is rebooting"},
		{"reboot", false, "the system is powering off or rebooting"},
	} {
		t.Run(c.reason, func(t *testing.T) {
			h := newHost(t)
			h.with(func() { h.modern = c.modern })
			a := h.readyAgent(onlyEvents)
			if got := a.Status(); got != (Status{Held: true, Cap: time.Minute}) {
				t.Errorf("status = %+v", got)
			}
			began := h.shutdown(c.kind)
			n := a.notified()
			wantDeadline(t, n, began, time.Now())
			if n.Source != trigger.Shutdown || !n.Forced || n.Reason != c.reason {
				t.Errorf("notice = %+v", n)
			}
			h.keepsHolders(AgentName)
			changes := a.changes.Load()
			n.Release()
			n.Release()
			h.awaitHolders()
			eventually(t, "OnChange", func() bool { return a.changes.Load() > changes && !a.Status().Held })
		})
	}
}

func TestCancelledShutdownIsWithdrawnAndLockedAgain(t *testing.T) {
	h := newHost(t)
	a := h.readyAgent(quick)
	h.shutdown("poweroff")
	first := a.notified()
	first.Release()
	h.awaitHolders()
	h.cancel()
	a.withdrawn()
	h.awaitHolders(AgentName)

	h.shutdown("poweroff")
	second := a.notified()
	h.cancel()
	a.withdrawn()
	h.shutdown("reboot")
	third := a.notified()
	second.Release()
	h.keepsHolders(AgentName)
	third.Release()
	h.awaitHolders()
}

func TestShutdownRightAfterACancelledOne(t *testing.T) {
	h := newHost(t)
	a := h.readyAgent(onlyEvents)
	h.shutdown("poweroff")
	first := a.notified()
	time.Sleep(aWhile)
	began := h.shutdown("reboot")
	n := a.notified()
	for n.Reason != "the system is rebooting" {
		n = a.notified()
	}
	wantDeadline(t, n, began, time.Now())
	first.Release() // It was never withdrawn, so its holder may rely on it.
	h.awaitHolders()
}

func TestOnlyLogindIsBelieved(t *testing.T) {
	h := newHost(t)
	a := h.readyAgent(onlyEvents)
	stranger, err := dbus.Connect(h.address)
	check(t, err)
	defer stranger.Close()
	var names []string
	check(t, stranger.BusObject().Call(busName+".ListNames", 0).Store(&names))
	time.Sleep(aWhile)
	reads := h.count(&h.reads)
	for _, name := range names {
		if !strings.HasPrefix(name, ":") {
			continue
		}
		check(t, stranger.Send(&dbus.Message{Type: dbus.TypeSignal, Body: []any{true}, Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldDestination: dbus.MakeVariant(name),
			dbus.FieldPath:        dbus.MakeVariant(dbus.ObjectPath(logindPath)),
			dbus.FieldInterface:   dbus.MakeVariant(manager),
			dbus.FieldMember:      dbus.MakeVariant("PrepareForShutdown"),
			dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(true)),
		}}, nil).Err)
	}
	a.silent()
	if h.count(&h.reads) != reads {
		t.Error("a stranger's signal made the agent call logind")
	}
}

func TestRestartedAgentKeepsTheDeadline(t *testing.T) {
	for _, source := range []string{"own record", "keeper's record", "logind"} {
		t.Run(source, func(t *testing.T) {
			h := newHost(t)
			h.with(func() { h.modern = source == "logind" })
			a := h.readyAgent(quick)
			if source == "keeper's record" {
				h.startKeeper(quick)
				h.awaitHolders(AgentName, KeeperName)
			}
			if source != "own record" { // Leave the record of another shutdown behind.
				h.shutdown("halt")
				a.notified()
				a.crash()
				h.cancel()
				time.Sleep(3 * aWhile)
			}
			began := h.shutdown("poweroff")
			switch source {
			case "own record":
				a.notified()
				a.crash()
			case "keeper's record":
				eventually(t, "the keeper's record", func() bool {
					_, err := os.Stat(runDir(h.shared).path(keeperFile))
					return err == nil
				})
			}
			seen := time.Now()
			h.rival("zzz.conf", 600) // The timer that runs is not moved by this.
			time.Sleep(aWhile)

			n := h.startAgent(quick).notified()
			wantDeadline(t, n, began, seen)
			n.Release()
			h.awaitHolders()
		})
	}
}

func TestSignalCountsWhenLogindThenHangs(t *testing.T) {
	h := newHost(t)
	a := h.readyAgent(onlyEvents)
	time.Sleep(aWhile)
	h.hang("Get")
	began := h.shutdown("poweroff")
	wantDeadline(t, a.notified(), began, time.Now())
}

func TestLockThatArrivesTooLateIsNotLeaked(t *testing.T) {
	h := newHost(t)
	resume := h.hang("Inhibit")
	a := h.startAgent(quick)
	eventually(t, "a problem", func() bool { return strings.Contains(a.Status().Problem, "no delay lock") })
	resume()
	eventually(t, "both answers", func() bool { return h.count(&h.granted) >= 2 })
	h.awaitHolders(AgentName)
}

func TestOutages(t *testing.T) {
	h := newHost(t)
	h.stopLogind()
	a := h.startAgent(quick)
	h.startKeeper(quick)
	lost := func(problem string) {
		t.Helper()
		eventually(t, problem, func() bool { s := a.Status(); return !s.Held && strings.Contains(s.Problem, problem) })
	}
	back := func() {
		t.Helper()
		h.startLogind()
		h.awaitHolders(AgentName, KeeperName)
		eventually(t, "a clean status", func() bool { return a.Status() == Status{Held: true, Cap: time.Minute} })
	}
	lost("systemd-logind does not answer")
	a.silent()
	back()
	a.withdrawn()

	h.shutdown("poweroff")
	a.notified()
	h.stopLogind()
	lost("systemd-logind does not answer")
	back()
	a.withdrawn() // A pending shutdown does not survive logind.

	h.stopBus()
	h.stopLogind()
	lost("cannot reach the system bus")
	h.startBus()
	back()
	h.shutdown("poweroff")
	a.notified().Release()
	h.awaitHolders()
}

func TestEndOfWatch(t *testing.T) {
	h := newHost(t)
	h.readyAgent(quick).stop()
	h.awaitHolders()

	a := h.readyAgent(quick)
	h.shutdown("poweroff")
	n := a.notified()
	a.stop()
	h.keepsHolders(AgentName)
	n.Release()
	h.awaitHolders()
}

func TestKubeletIsNoticed(t *testing.T) {
	h := newHost(t)
	a := h.readyAgent(quick)
	h.with(func() { h.locks = append(h.locks, &inhibitor{What: "shutdown", Who: "kubelet", Mode: "delay"}) })
	eventually(t, "kubelet's lock", func() bool { return a.Status().KubeletInhibits })
	h.with(func() { h.locks = h.locks[:1] })
	eventually(t, "its end", func() bool { return !a.Status().KubeletInhibits })
}

func TestUnusableRunDirStillDrains(t *testing.T) {
	h := newHost(t)
	check(t, os.WriteFile(h.shared, nil, 0o644))
	a := h.readyAgent(quick)
	if got := a.Status().Problem; !strings.Contains(got, h.shared) {
		t.Errorf("problem = %q", got)
	}
	h.shutdown("poweroff")
	a.notified().Release()
	h.awaitHolders()
}

func TestSIGTERMWaitsOnlyForAShutdownThatIsBeingHeld(t *testing.T) {
	for name, c := range map[string]struct {
		observe, cancelled bool
		want               time.Duration
	}{
		"released":  {want: time.Minute},
		"cancelled": {cancelled: true, want: time.Minute},
		"observed":  {observe: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, s := time.Now(), New(Options{RunDir: t.TempDir(), Log: slog.New(slog.DiscardHandler), Observe: c.observe})
			s.AwaitRelease(t.Context())
			n, _ := s.begin(pendingShutdown{Start: now(), Ends: now().add(time.Hour)})
			letGo := n.Release
			if c.cancelled {
				letGo = func() { s.end() }
			}
			defer time.AfterFunc(time.Minute, letGo).Stop()
			if s.AwaitRelease(t.Context()); time.Since(began) != c.want {
				t.Errorf("%s: stopped after %s, want %s", name, time.Since(began), c.want)
			}
		})
	}
}
