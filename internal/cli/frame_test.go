package cli

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/nodeagent/nodeagent/internal/api"
)

func printSheets(text string) string {
	var out strings.Builder
	Plan(&out, api.Plan{Node: text, Skipped: text})
	Plan(&out, api.Plan{
		Node: text, Slowest: text, Risks: []string{text},
		Balancers: []api.PlannedBalancer{{Provider: text, Name: text}},
		Entrances: []api.PlannedEntrance{{Name: text, PerSecond: 1e90, StoppedBy: text}},
		Pods:      []api.PlannedPod{{Namespace: text, Name: text, Method: text, Why: text, After: text, Risks: []string{text}}},
	})
	Doctor(&out, api.Doctor{Node: text, Checks: []api.Check{{Name: text, Result: api.Result(text), Message: text, Fix: text}}})
	return out.String()
}

func checkSheets(t *testing.T, text string) {
	t.Helper()
	for line := range strings.SplitSeq(printSheets(text), "\n") {
		if utf8.RuneCountInString(line) > sheetWidth || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("the text %q gave the line %q", text, line)
		}
	}
}

func TestSheetsFitTheTerminalAndCannotSteerIt(t *testing.T) {
	pieces := []string{"\x1b[2J", "\x9b", "\u009b", "\r", "\n", "\a", "\u202e", "\t", " ", "é", "word ", strings.Repeat("x", 70), "%s"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var text strings.Builder
		for range random.IntN(20) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		checkSheets(t, text.String())
	}
}

func FuzzSheets(f *testing.F) {
	f.Add("\x1b]0;title\a")
	f.Fuzz(checkSheets)
}

func TestDoctorPutsTheFixUnderItsFailure(t *testing.T) {
	var out strings.Builder
	Doctor(&out, api.Doctor{Node: "n1", Checks: []api.Check{
		{Name: "lock", Result: api.CheckPassed, Message: "held"},
		{Name: "proxy", Result: api.CheckFailed, Message: strings.Repeat("silent ", 10), Fix: "start it"},
	}})
	const want = `pass  lock        held
FAIL  proxy       silent silent silent silent silent silent silent silent silent
                  silent
             fix: start it

n1: 1 passed, 1 failed, 0 warnings.
`
	if out.String() != want {
		t.Errorf("got\n%s", &out)
	}
}
