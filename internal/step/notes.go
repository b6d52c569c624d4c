package step

import (
	"log/slog"
	"slices"
	"sync"
)

// maxNotes bounds the result, which is kept in the journal. Later notes still reach the log.
const maxNotes = 200

// Notes collects what people should know about a drain: what went unprotected, and what was cut.
type Notes struct {
	Log *slog.Logger

	mu      sync.Mutex
	seen    map[string]bool
	lines   []string
	anyLoss bool
}

// Add records and logs a line, once however often it is added.
func (n *Notes) Add(line string) { n.add(line, false) }

// Loss is Add for something that clients may have noticed. The drain then does not count as clean.
func (n *Notes) Loss(line string) { n.add(line, true) }

func (n *Notes) add(line string, loss bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.anyLoss = n.anyLoss || loss
	if n.seen[line] {
		return
	}
	if n.seen == nil {
		n.seen = map[string]bool{}
	}
	n.seen[line] = true
	if len(n.lines) < maxNotes {
		n.lines = append(n.lines, line)
	}
	n.Log.Warn(line)
}

// Lines returns the notes in the order that they were made.
func (n *Notes) Lines() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.lines)
}

// AnyLoss reports whether Loss was called.
func (n *Notes) AnyLoss() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.anyLoss
}
