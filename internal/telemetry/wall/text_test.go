package wall

import (
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func TestItSaysWhatForHowLongAndWhatToDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := Held("n1", "/run/nodeagent", api.Drain{Deadline: time.Now().Add(90 * time.Second), Steps: []api.Step{
			{State: step.StateDone, Text: "the label"},
			{State: step.StateWaiting},
			{State: step.StateWaiting, Text: "port 30080 (new connections to stop)"},
		}})
		want := `nodeagent is holding the shutdown to drain this node, for at most 1m30s more.
Waiting for port 30080 (new connections to stop)
To look:         kubectl nodeagent status n1 --watch
To cut it short: kubectl nodeagent release n1
or here as root: touch /run/nodeagent/release`
		if got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestAnyTextComesOutShortAndPrintable(t *testing.T) {
	pieces := []string{"\x1b[2J", "\u009b", "\r", "\n", "\a", "\xff", " ", "   ", "word ", "To look: ", strings.Repeat("x", 70)}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		var drain api.Drain
		for range random.IntN(10) {
			s := api.Step{State: step.StateWaiting}
			for range random.IntN(40) {
				s.Text += pieces[random.IntN(len(pieces))]
			}
			drain.Steps = append(drain.Steps, s)
		}
		text := Held("n1", "/run/nodeagent", drain)
		lines := strings.Split(text, "\n")
		if len(lines) > 10 || strings.Count(text, "\nTo look") != 1 {
			t.Fatalf("got\n%s", text)
		}
		for _, line := range lines {
			if len(line) > width || strings.ContainsFunc(line, func(r rune) bool { return r < 0x20 || r > 0x7e }) {
				t.Fatalf("got the line %q", line)
			}
		}
	}
}
