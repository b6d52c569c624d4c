package cli

import (
	"fmt"
	"io"

	"github.com/nodeagent/nodeagent/internal/api"
)

// Report writes the account of a drain that has ended.
func Report(w io.Writer, node string, d api.Drain) {
	f := frame{width: sheetWidth}
	f.put(plain, "", fmt.Sprintf("The last drain of %s: %s after %s", node, d.Outcome, span(d.Ended.Sub(d.Started))), 0)
	f.put(plain, "Trigger:  ", fmt.Sprintf("%s (%s)", d.Trigger, d.Reason), 0)
	f.put(plain, "Started:  ", moment(d.Started), 0)
	f.put(plain, "Deadline: ", wholeSpan(d.Deadline.Sub(d.Started))+" later", 0)
	if len(d.Steps) > 0 {
		f.gap()
		f.put(plain, fmt.Sprintf("%-10s %7s %7s  ", "STEP", "FROM", "TO"), "RESULT", 0)
	}
	for _, s := range d.Steps {
		from, to, result := "-", "-", "not started"
		if !s.Started.IsZero() {
			from, result = span(s.Started.Sub(d.Started)), s.Sentence()
			if !s.Ended.IsZero() {
				to = span(s.Ended.Sub(d.Started))
			}
		}
		f.put(plain, fmt.Sprintf("%s %7s %7s  ", column(s.Name, 10), from, to), result, 0)
	}
	f.notes(d.Notes, density{})
	if d.Outcome == api.Drained {
		f.gap()
		f.put(plain, "", "Nothing in use was cut.", 0)
	}
	f.print(w)
}
