package inhibit

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/host"
)

// patient gives Hold four seconds for an agent that is silent.
var patient = pace{check: 2 * time.Second, poll: quick.poll, reload: quick.reload, grace: quick.grace}

func (h *machine) withActiveAgent(holder host.Holder) {
	instance := host.NewInstanceLock(h.shared)
	check(h.t, instance.Take())
	instance.Publish(holder)
	h.t.Cleanup(instance.Leave)
}

func (h *machine) startHold(p pace) <-chan error {
	ended := make(chan error, 1)
	go func() {
		ended <- Hold(h.t.Context(), HoldOptions{RunDir: h.shared, Log: slog.New(slog.DiscardHandler), pace: p})
	}()
	return ended
}

func wantHoldEnded(t *testing.T, ended <-chan error, want string) {
	t.Helper()
	select {
	case err := <-ended:
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("ended with %v, want %s", err, want)
		}
	case <-time.After(patience):
		t.Fatal("it goes on holding")
	}
}

func TestHoldWaitsForADrainWithOrWithoutLogind(t *testing.T) {
	for _, logind := range []bool{true, false} {
		t.Run(fmt.Sprint("logind ", logind), func(t *testing.T) {
			h := newHost(t)
			h.withActiveAgent(host.Holder{Drains: true})
			a := h.readyAgent(onlyEvents)
			if !logind {
				h.stopLogind()
			}
			ended := h.startHold(patient)
			n := a.notified()
			if left := time.Until(n.Deadline); !n.Forced || left < 30*time.Second || left > time.Minute {
				t.Errorf("got %+v", n)
			}
			select {
			case err := <-ended:
				t.Fatalf("ended before the drain: %v", err)
			case <-time.After(aWhile):
			}
			n.Release()
			wantHoldEnded(t, ended, "<nil>")
			a.silent()

			check(t, runDir(h.shared).remove(stoppingFile)) // as the unit does when it starts
			a.withdrawn()
			if _, stale := runDir(h.shared).read(agentFile, 0); stale {
				t.Error("the next shutdown would find this one's release")
			}
		})
	}
}

func TestHoldDoesNotWaitAgainAfterLogind(t *testing.T) {
	h := newHost(t)
	h.withActiveAgent(host.Holder{Drains: true})
	a := h.readyAgent(quick)
	h.shutdown("poweroff")
	a.notified().Release()
	wantHoldEnded(t, h.startHold(onlyEvents), "<nil>")
}

func TestHoldNeverHangs(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*machine)
		pace    pace
		want    string
	}{
		"no agent":    {func(*machine) {}, patient, "<nil>"},
		"an observer": {func(h *machine) { h.withActiveAgent(host.Holder{}) }, patient, "<nil>"},
		"a hung one":  {func(h *machine) { h.withActiveAgent(host.Holder{Drains: true}) }, quick, "does not answer"},
		"one that dies in the drain": {func(h *machine) {
			check(h.t, runDir(h.shared).create())
			check(h.t, runDir(h.shared).write(agentFile, record{pendingShutdown: pendingShutdown{Ends: now().add(time.Hour)}}))
		}, quick, "has died"},
		"one that overruns": {func(h *machine) {
			h.withActiveAgent(host.Holder{Drains: true})
			check(h.t, runDir(h.shared).write(agentFile, record{pendingShutdown: pendingShutdown{Ends: now().add(time.Hour)}, Deadline: now()}))
		}, quick, "deadline has passed"},
	} {
		t.Run(name, func(t *testing.T) {
			h := &machine{t: t, shared: t.TempDir()}
			c.prepare(h)
			wantHoldEnded(t, h.startHold(c.pace), c.want)
		})
	}
}

func TestTheStopUnitTakesBackTheRequestAndOutlastsHold(t *testing.T) {
	unit, err := os.ReadFile("../../systemd/nodeagent-stop.service")
	check(t, err)
	if !strings.Contains(string(unit), "rm -f "+runDir(DefaultRunDir).path(stoppingFile)+"\n") {
		t.Error("the unit removes another file than the one that Hold writes")
	}
	if limit := lastSetting(string(unit), "[Service]", "TimeoutStopSec"); limit <= holdLimit || limit >= forcedAfter {
		t.Errorf("TimeoutStopSec is %s", limit)
	}
}

func TestAnObserverHearsButHoldsAndWritesNothing(t *testing.T) {
	h := newHost(t)
	h.startKeeper(quick)
	a := h.startAgentWith(quick, func(o *Options) { o.Observe = true })
	a.withdrawn()
	h.keepsHolders()
	h.shutdown("poweroff")
	if n := a.notified(); n.Release != nil || !n.Deadline.IsZero() {
		t.Errorf("got %+v", n)
	}
	for _, path := range []string{runDir(h.shared).path(agentFile), a.raiser.files.path(dropInName)} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("it wrote %s", path)
		}
	}
	h.cancel()
	a.withdrawn()
}
