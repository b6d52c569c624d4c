package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Doctor prints a node's checks, each problem with its fix.
func Doctor(w io.Writer, d api.Doctor) {
	f := frame{width: sheetWidth}
	for _, check := range d.Checks {
		result := string(check.Result)
		if check.Result == api.CheckFailed || check.Result == api.CheckWarned {
			result = strings.ToUpper(result)
		}
		f.line(fmt.Sprintf("%-4.4s  %-11.11s ", result, check.Name), check.Message)
		if check.Fix != "" {
			f.line(fmt.Sprintf("%17s ", "fix:"), check.Fix)
		}
	}
	f.heading(fmt.Sprintf("%s: %d passed, %d failed, %s.",
		d.Node, d.Count(api.CheckPassed), d.Count(api.CheckFailed), step.Count(d.Count(api.CheckWarned), "warning")))
	f.print(w)
}
