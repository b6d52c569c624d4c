package traffic

import (
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// Ledger returns an entry for every entrance of the node, from the last evidence. It does not block.
func (n *Node) Ledger() []ledger.Entry {
	var entries []ledger.Entry
	for _, gate := range n.allGates() {
		entrance := ledger.Entrance{Name: gate.Name, Removed: !gate.RemovedAt.IsZero(), Stays: gate.stays, Traffic: n.lastVerdict(gate).Traffic()}
		n.mu.Lock()
		entrance.Cut = max(entrance.Cut, n.cut[gate.Name]) + n.lulls.cut(gate.Name)
		n.mu.Unlock()
		entries = append(entries, entrance.Entry())
	}
	return entries
}

// lastVerdict ignores readings after Close, in which whatever it cut has gone.
func (n *Node) lastVerdict(gate Gate) Verdict {
	n.mu.Lock()
	verdict, closed := n.atClose[gate.Name]
	n.mu.Unlock()
	if !closed {
		verdict = n.Watcher.latest(gate)
	}
	if gate.unlisted {
		verdict.Unseen, verdict.UnseenFix = "the Services could not be listed", "see that the agent reaches the API server, and may list Services"
	}
	return verdict
}
