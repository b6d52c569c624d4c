package inhibit

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestOldSystemdIsReportedUnlessTheStopUnitRuns(t *testing.T) {
	for version, want := range map[string]int{"249.11-0ubuntu3.12": 249, "239 (239-78.el8)": 239, "v250.4": 250, "251": 0, "257.8-1~deb13u1": 0} {
		t.Run(version, func(t *testing.T) {
			h := newHost(t)
			h.with(func() { h.version = version })
			a := h.readyAgent(quick)
			if got := a.Status().BypassedIn; got != want {
				t.Errorf("got %d, want %d", got, want)
			}
			h.with(func() { h.stopUnit = "active" })
			eventually(t, "the stop unit to count", func() bool { return a.Status().BypassedIn == 0 })
			h.with(func() { h.stopUnit = "failed" })
			eventually(t, "it to count no longer", func() bool { return a.Status().BypassedIn == want })
		})
	}
}

func TestAVersionIsItsFirstNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		want := 1 + random.IntN(999)
		text := fmt.Sprintf("%s%d%c%d", []string{"", "v", "systemd "}[random.IntN(3)], want, ".-~ +"[random.IntN(5)], random.Int())
		if got := majorVersion(text); got != want {
			t.Fatalf("%q gives %d", text, got)
		}
	}
}

func FuzzMajorVersion(f *testing.F) {
	f.Add("-99999999999999999999.1")
	f.Fuzz(func(t *testing.T, text string) {
		if version := majorVersion(text); version < 0 || majorVersion(fmt.Sprint(version)) != version {
			t.Errorf("%q gives %d", text, version)
		}
	})
}
