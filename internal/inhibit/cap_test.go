package inhibit

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/systemd"
)

func TestCapFollowsTheTimeoutButNotBelowWhatWasThere(t *testing.T) {
	h := newHost(t)
	h.rival("unattended-upgrades.conf", 30) // Out of the agent's sight.
	h.readyAgent(quick).stop()
	h.awaitCap(time.Minute)

	a := h.readyAgent(onlyEvents) // It has only the drop-in to remember by.
	if n := h.count(&h.reloads); n != 1 {
		t.Errorf("%d reloads, want 1", n)
	}
	a.SetTimeout(10 * time.Minute)
	h.awaitCap(610 * time.Second)
	a.SetTimeout(time.Second)
	eventually(t, "the rival's cap", func() bool { return a.Status().Cap == 30*time.Second })
}

func TestCapThatIsHighEnoughIsLeftAlone(t *testing.T) {
	h := newHost(t)
	h.rival("vendor.conf", 300)
	a := h.readyAgent(quick)
	check(t, a.Cleanup())
	if _, err := os.Stat(h.run); err == nil || h.count(&h.reloads) != 0 || a.Status().Cap != 300*time.Second {
		t.Errorf("the agent meddled: %+v", a.Status())
	}
}

func TestLaterRaiseByAnotherIsNotMasked(t *testing.T) {
	h := newHost(t)
	h.readyAgent(onlyEvents, h.etc, h.run)
	h.rival("99-kubelet.conf", 150)
	h.awaitCap(150 * time.Second)
	check(t, os.Remove(h.etc+"/99-kubelet.conf"))
	h.awaitCap(time.Minute)
}

func TestLoweredCapIsRepairedAndCleanedUp(t *testing.T) {
	for _, rival := range []string{"zzz-last.conf", dropInName} {
		t.Run(rival, func(t *testing.T) {
			h := newHost(t)
			a := h.readyAgent(quick)
			h.rival(rival, 20)
			h.awaitCap(time.Minute)
			a.SetTimeout(time.Second)
			h.awaitCap(20 * time.Second)
			a.SetTimeout(50 * time.Second)
			h.awaitCap(time.Minute)

			check(t, a.Cleanup())
			h.awaitCap(20 * time.Second)
			time.Sleep(aWhile)
			if left, _ := os.ReadDir(h.run); len(left) != 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestCapThatCannotBeRaisedIsReportedAndPlannedWith(t *testing.T) {
	for problem, fault := range map[string]func(*machine){
		"is 5s where a drain needs 1m0s": func(h *machine) { h.with(func() { h.ignoresReload = true }) },
		"cannot set logind's delay cap":  func(h *machine) { check(h.t, os.WriteFile(h.run, nil, 0o644)) },
	} {
		t.Run(problem, func(t *testing.T) {
			h := newHost(t)
			fault(h)
			a := h.readyAgent(quick)
			if s := a.Status(); s.Cap != 5*time.Second || !strings.Contains(s.Problem, problem) {
				t.Errorf("status = %+v", s)
			}
			time.Sleep(aWhile)
			if n := h.count(&h.reloads); n > 3 {
				t.Errorf("%d reloads", n)
			}
			began := h.shutdown("poweroff")
			if left := a.notified().Deadline.Sub(began); left < 3900*time.Millisecond || left >= 5*time.Second {
				t.Errorf("the drain gets %s of a 5 s cap", left)
			}
		})
	}
}

func TestFailingWriteIsNotRetriedInALoop(t *testing.T) {
	h := newHost(t)
	check(t, os.MkdirAll(h.run+"/"+dropInName, 0o755))
	h.readyAgent(onlyEvents)
	time.Sleep(aWhile)
	if n := h.count(&h.reads); n > 10 {
		t.Errorf("%d calls to logind", n)
	}
}

func TestShippedDropInIsWhatTheDefaultsGive(t *testing.T) {
	if got := renderDropIn(5*time.Minute+capMargin, 5*time.Second); got != systemd.LogindDropIn {
		t.Errorf("got:\n%s", got)
	}
}

func TestLastSetting(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"[Login]\nInhibitDelayMaxSec=30":                           30 * time.Second,
		"\ufeff[Login]\r\n InhibitDelayMaxSec = 1min 30s \r\n":     90 * time.Second,
		"[Login]\nInhibitDelayMaxSec=9\nInhibitDelayMaxSec=1.5h":   90 * time.Minute,
		"[Login]\nInhibitDelayMaxSec=9\nInhibitDelayMaxSec=9 eons": 9 * time.Second,
		"[Login]\nInhibitDelayMaxSec=infinity":                     forever,
		"[Login]\nInhibitDelayMaxSec=99999999999y":                 forever,
		"[Login]\n#InhibitDelayMaxSec=30":                          0,
		"[Other]\nInhibitDelayMaxSec=30":                           0,
	} {
		if got := lastSetting(text, "[Login]", capKey); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestSpanIsTheSumOfItsParts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		h, m, s, ms := random.IntN(100), random.IntN(100), random.IntN(100), random.IntN(2000)
		gap := strings.Repeat(" ", random.IntN(2))
		text := fmt.Sprint(h, gap, "h", gap, m, "min", gap, s, gap, "sec", gap, ms, "ms")
		want := time.Duration(((h*60+m)*60+s)*1000+ms) * time.Millisecond
		if got, ok := parseSpan(text); !ok || got != want {
			t.Fatalf("%q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzDropIn(f *testing.F) {
	f.Add(systemd.LogindDropIn)
	f.Add("[Login]\nInhibitDelayMaxSec=1min 0.5s")
	f.Fuzz(func(t *testing.T, text string) {
		rival := lastSetting(text, "[Login]", capKey)
		ours := lastSetting(renderDropIn(rival, 0), "[Login]", capKey)
		if rival < 0 || ours < rival || ours > rival+time.Second {
			t.Errorf("a rival's %s is written back as %s", rival, ours)
		}
	})
}
