package step

import (
	"log/slog"
	"slices"
	"sync"
)

// maxNotes bounds the result, which is kept in the journal. Later notes still reach the log.
const maxNotes = 200

// Notes collects what people should know about a drain. They have no say in its outcome: the ledger has.
type Notes struct {
	Log *slog.Logger

	mu    sync.Mutex
	seen  map[string]bool
	lines []string
}

// Add records and logs a line, once however often it is added.
func (n *Notes) Add(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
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
