package traffic

import (
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Ledger returns an entry for every entrance of the node, from the last evidence. It does not block.
func (n *Node) Ledger(removals lbderegister.NodeRemovals) []ledger.Entry {
	var entries []ledger.Entry
	for _, entrance := range n.allEntrances(removals) {
		verdict := n.lastVerdict(entrance)
		if verdict.unused {
			continue
		}
		facts := ledger.Entrance{Name: entrance.Name, Removed: !entrance.RemovedAt.IsZero(), Stays: entrance.stays, Traffic: verdict.Traffic()}
		if before, refused := n.checking.beforeRefusal(entrance.Name); refused {
			facts.Quiet, facts.Late, facts.LateFrom = false, before.Late, before.LateFrom
		}
		n.mu.Lock()
		facts.Cut = max(facts.Cut, n.cut[entrance.Name]) + n.lulls.cut(entrance.Name)
		n.mu.Unlock()
		entries = append(entries, facts.Entry())
	}
	if _, err := n.Pods(); err != nil {
		unseen := ledger.Traffic{Unseen: "the node's pods could not be listed", UnseenFix: "see that the agent reaches the API server, and may list pods"}
		entries = append(entries, ledger.Entrance{Name: "any host port", Removed: true, Traffic: unseen}.Entry())
	}
	return entries
}

// lastVerdict ignores readings after Close, in which whatever it cut has gone.
func (n *Node) lastVerdict(entrance Entrance) Verdict {
	n.mu.Lock()
	verdict, closed := n.atClose[entrance.Name]
	n.mu.Unlock()
	if !closed {
		verdict = n.Watcher.latest(entrance)
	}
	if entrance.unlisted {
		verdict.Unseen, verdict.UnseenFix = "the Services could not be listed", "see that the agent reaches the API server, and may list Services"
	}
	return verdict
}
