package traffic

import (
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// Ledger returns an entry for every entrance of the node, from the last evidence. It does not block.
func (n *Node) Ledger() []ledger.Entry {
	var entries []ledger.Entry
	for _, gate := range n.allGates() {
		verdict := n.lastVerdict(gate)
		if verdict.unused {
			continue
		}
		entrance := ledger.Entrance{Name: gate.Name, Removed: !gate.RemovedAt.IsZero(), Stays: gate.stays, Traffic: verdict.Traffic()}
		n.mu.Lock()
		entrance.Cut = max(entrance.Cut, n.cut[gate.Name]) + n.lulls.cut(gate.Name)
		n.mu.Unlock()
		entries = append(entries, entrance.Entry())
	}
	if _, err := n.Pods(); err != nil {
		unseen := ledger.Traffic{Unseen: "the node's pods could not be listed", UnseenFix: "see that the agent reaches the API server, and may list pods"}
		entries = append(entries, ledger.Entrance{Name: "any host port", Removed: true, Traffic: unseen}.Entry())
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
