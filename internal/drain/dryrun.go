package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Decisions are those that a drain's steps make before they hand the work to the pods and the balancers.
type Decisions struct {
	Deadlines step.Deadlines
	Cordon    bool
	// PodsStay says why no pod would be moved, and PodsStayFix what to do about it. Both are empty if pods would move.
	PodsStay, PodsStayFix string
	// Capacity is what the balancers would be told, by what the pods know at that moment.
	Capacity func() lbderegister.PeerCapacity
}

// recordingNode takes the Node's place in a dry run.
type recordingNode struct {
	Node
	peers    Peers
	cordoned bool
}

func (n *recordingNode) Cordon(context.Context) error         { n.cordoned = true; return nil }
func (n *recordingNode) Uncordon(context.Context) error       { n.cordoned = false; return nil }
func (n *recordingNode) Peers(context.Context) (Peers, error) { return n.peers, nil }

// DryRun starts a drain for the notice, on a Node that only records what is done to it.
func DryRun(ctx context.Context, parts Parts, n trigger.Notice, timeout time.Duration) (Decisions, error) {
	peers, err := parts.Node.Peers(ctx)
	if err != nil {
		return Decisions{}, fmt.Errorf("list the other nodes: %w", err)
	}
	node, all, start := &recordingNode{peers: peers}, notices{}, time.Now()
	parts.Node = node
	n.Tentative = false // the plan is for the drain that follows once the tool has made up its mind
	all.add(n, timeout)
	s := newSession(parts, nil, new(step.Signal))
	s.setDeadlines(all.deadlines(start))
	var d Decisions
	if s.movesNoPods {
		d.PodsStay, d.PodsStayFix = podsMoveOff, "turn that on, or empty the node first"
	} else if s.cordon(ctx, s.deadlines()); s.deadlines().Alone {
		d.PodsStay, d.PodsStayFix = pods.NowhereToRun, pods.NowhereToRunFix
	}
	d.Deadlines, d.Cordon = s.deadlines(), node.cordoned
	d.Capacity = func() lbderegister.PeerCapacity { return s.capacity(ctx, s.deadlines()) }
	return d, nil
}
