package ledger

import (
	"net/netip"
	"strings"
	"testing"
)

func TestAnEntryIsCleanOnlyOnEvidence(t *testing.T) {
	quiet := Traffic{Quiet: true}
	for name, c := range map[string]struct {
		entry Entry
		want  Reason
	}{
		"an entrance of which nothing is known": {Entrance{}.Entry(), NotRemoved},
		"a pod of which nothing is known":       {Pod{}.Entry(), NotQuiet},
		"removed":                               {Entrance{Removed: true}.Entry(), NotQuiet},
		"removed and quiet":                     {Entrance{Removed: true, Traffic: quiet}.Entry(), ""},
		"quiet, but out of sight":               {Entrance{Removed: true, Traffic: Traffic{Quiet: true, Unseen: "so"}}.Entry(), Unseen},
		"quiet, but cut":                        {Pod{Traffic: Traffic{Quiet: true, Cut: 1}}.Entry(), ConnectionsCut},
		"quiet, but the last":                   {Pod{Unserved: []string{"web"}, Traffic: quiet}.Entry(), NoEndpoint},
		"left alone":                            {Pod{Undisturbed: true}.Entry(), ""},
		"left behind":                           {Pod{Undisturbed: true, NotMoved: "so"}.Entry(), NotMoved},
	} {
		if got := c.entry.Problems; len(got) > 1 || c.entry.Clean() != (c.want == "") || len(got) == 1 && got[0].Reason != c.want {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}

func TestTrafficThatGoesOnIsGivenWithCountSourceAndFix(t *testing.T) {
	line := Entrance{Name: "host port 80", Removed: true, Traffic: Traffic{Late: 42, LateFrom: netip.MustParseAddr("192.0.2.7")}}.Entry().Lines()[0]
	for _, want := range []string{"host port 80", "42", "192.0.2.7", "Fix: make that sender"} {
		if !strings.Contains(line, want) {
			t.Errorf("%q lacks %q", line, want)
		}
	}
}
