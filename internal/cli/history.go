package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/fleet"
)

func spanOf(seconds float64) string { return span(time.Duration(seconds * float64(time.Second))) }

// History writes a node's drains, the newest first.
func History(w io.Writer, history api.History) {
	const columns = "%-16s  %-15s  %-10s %7s  "
	f := frame{width: sheetWidth}
	f.gap()
	f.put(plain, fmt.Sprintf(columns, "STARTED", "TRIGGER", "OUTCOME", "TOOK"), "PROBLEMS", 1)
	for _, d := range slices.Backward(history) {
		f.put(plain, fmt.Sprintf(columns, d.Started.Local().Format("2006-01-02 15:04"), d.Trigger, d.Outcome, spanOf(d.Seconds)), strings.Join(d.Problems, ", "), 0)
	}
	f.print(w)
}

// Summary writes what the nodes' drains add up to.
func Summary(w io.Writer, s fleet.Summary) {
	f := frame{width: sheetWidth}
	var outcomes []string
	for _, outcome := range slices.Sorted(maps.Keys(s.Outcomes)) {
		outcomes = append(outcomes, fmt.Sprint(s.Outcomes[outcome], " ", outcome))
	}
	f.line("", fmt.Sprintf("%s on record, on %s", step.Count(s.Drains, "drain"), step.Count(s.Nodes, "node")))
	if s.Drains > 0 {
		f.line("Outcomes: ", strings.Join(outcomes, ", "))
	}
	if s.LongestNode != "" {
		f.line("Times:    ", fmt.Sprintf("median %s, longest %s on %s", spanOf(s.MedianSeconds), spanOf(s.LongestSeconds), s.LongestNode))
	}
	if len(s.Problems) > 0 {
		f.heading("Had a problem most often:")
	}
	for _, c := range s.Problems {
		f.line("  ", fmt.Sprintf("%s, in %s", c.Name, step.Count(c.Drains, "drain")))
	}
	if len(s.Slowest) > 0 {
		f.heading("Held a node longest:")
	}
	for _, c := range s.Slowest {
		f.line("  ", fmt.Sprintf("%s, for up to %s, and last in %s", c.Name, spanOf(c.Seconds), step.Count(c.Drains, "drain")))
	}
	f.print(w)
}
