package cli

import (
	"fmt"
	"io"

	"github.com/nodeagent/nodeagent/internal/api"
)

// Report writes the account of a drain that has ended.
func Report(w io.Writer, node string, d api.Drain) {
	f := frame{width: sheetWidth}
	f.line("", fmt.Sprintf("The last drain of %s: %s after %s", node, d.Outcome, span(d.Took())))
	f.line("Trigger:  ", fmt.Sprintf("%s (%s)", d.Trigger, d.Reason))
	f.line("Started:  ", moment(d.Started))
	f.line("Deadline: ", wholeSpan(d.Deadline.Sub(d.Started))+" later")
	if len(d.Steps) > 0 {
		f.gap()
		f.line(fmt.Sprintf("%-10s %7s %7s  ", "STEP", "FROM", "TO"), "RESULT")
	}
	for _, s := range d.Steps {
		from, to, result := "-", "-", "not started"
		if !s.Started.IsZero() {
			from, result = span(s.Started.Sub(d.Started)), s.Sentence()
			if !s.Ended.IsZero() {
				to = span(s.Ended.Sub(d.Started))
			}
		}
		f.line(fmt.Sprintf("%s %7s %7s  ", column(s.Name, 10), from, to), result)
	}
	f.notes(d.Notes, density{})
	if d.Outcome == api.Drained {
		f.heading("Nothing in use was cut.")
	}
	f.print(w)
}
