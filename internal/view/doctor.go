package view

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodeagent/nodeagent/internal/report"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Doctor prints a node's checks, each problem with its fix.
func Doctor(w io.Writer, d report.Doctor) {
	var s sheet
	for _, check := range d.Checks {
		result := string(check.Result)
		if check.Result == report.CheckFailed || check.Result == report.CheckWarned {
			result = strings.ToUpper(result)
		}
		s.put(fmt.Sprintf("%-4.4s  %-11.11s ", result, check.Name), check.Message)
		if check.Fix != "" {
			s.put(fmt.Sprintf("%17s ", "fix:"), check.Fix)
		}
	}
	s.heading(fmt.Sprintf("%s: %d passed, %d failed, %s.",
		d.Node, d.Count(report.CheckPassed), d.Count(report.CheckFailed), step.Count(d.Count(report.CheckWarned), "warning")))
	s.print(w)
}
