package wall

import (
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	maxWaits = 3
	// width is where wall breaks a line, in the middle of a word.
	width = 79
	// maxWaitLines is for one step.
	maxWaitLines = 2
)

// Held tells whoever is logged in why the machine is still on, in printable ASCII alone.
func Held(node, runDir string, drain api.Drain) string {
	left := max(time.Until(drain.Deadline), 0).Round(time.Second)
	lines := []string{fmt.Sprintf("nodeagent is holding the shutdown to drain this node, for at most %s more.", left)}
	waits := 0
	for _, s := range drain.Steps {
		if s.State == step.StateWaiting && s.Text != "" && waits < maxWaits {
			waits++
			lines = append(lines, wrap(printable("Waiting for "+s.Text))...)
		}
	}
	return strings.Join(append(lines,
		printable("To look:         kubectl nodeagent status "+node+" --watch"),
		printable("To cut it short: kubectl nodeagent release "+node),
		printable("or here as root: touch "+path.Join(runDir, "release")),
	), "\n")
}

// printable leaves no escape sequence, and nothing that moves the cursor.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
}

// wrap indents continuation lines, so that text from the cluster cannot imitate a line of the agent's own.
func wrap(text string) (lines []string) {
	const indent, more = "  ", "..."
	for len(text) > width {
		if len(lines) == maxWaitLines-1 {
			return append(lines, text[:width-len(more)]+more)
		}
		cut := strings.LastIndexByte(text[:width+1], ' ')
		if cut < width/2 {
			cut = width
		}
		lines, text = append(lines, text[:cut]), indent+strings.TrimLeft(text[cut:], " ")
	}
	return append(lines, text)
}
