package drain

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Parts do a drain's work. They are made afresh for each drain, and serve for undoing it too.
// Their methods may overlap: a step that is out of time may not have returned when the next starts.
type Parts struct {
	Node      Node
	Balancers Balancers
	// Pods is nil for an agent that leaves them where they are.
	Pods      Pods
	Turns     Turns
	Entrances Entrances
	// PodLedger is there even where Pods is not.
	PodLedger PodLedger
	// KubeletStopsPods is true in a shutdown that kubelet answers too.
	KubeletStopsPods func() bool
	// Details may be nil.
	Details *Details
}

// Node is the Node object and the other nodes.
type Node interface {
	Cordon(ctx context.Context) error
	Uncordon(ctx context.Context) error
	Peers(ctx context.Context) (Peers, error)
	// HasLeftBalancers reports whether the agent's exclusion label is set.
	HasLeftBalancers() bool
}

// Peers says what the cluster's other nodes can take over.
type Peers struct {
	// Pods is true when one of them is Ready and open to pods.
	Pods bool
	// Traffic is true when one of them is Ready and not excluded from balancers.
	Traffic bool
	// TrafficInZone is the same within this node's zone.
	TrafficInZone bool
	// ControlPlane is true when this node serves the API.
	ControlPlane bool
}

// Turns limit how many nodes leave at once.
type Turns interface {
	// Take returns nothing once this node has a turn, and until then the nodes that have one.
	Take(ctx context.Context, forced bool) (holders []string, err error)
	Pass(ctx context.Context)
	// Keep is for a node that goes down to come back.
	Keep(ctx context.Context, backSoon bool)
}

// Balancers are those that hold the node.
type Balancers interface {
	NodePorts() []uint16
	NodeRemovals() lbderegister.NodeRemovals
	Recheck(port uint16)
	Check(deadlines step.Deadlines, capacity lbderegister.PeerCapacity) step.Answer
	SetLabel(ctx context.Context, deadlines step.Deadlines) step.Answer
	Deregister(deadlines step.Deadlines, capacity lbderegister.PeerCapacity) step.Answer
	RemoveLabel(ctx context.Context, deadlines step.Deadlines) step.Answer
	Restore(ctx context.Context, serving []lbderegister.Pod) step.Answer
}

// Pods are those on the node.
type Pods interface {
	AwaitSuccessors(targeted []uint16) (waiting string)
	NoEndpointElsewhere() []uint16
	Move(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer
	AwaitVolumes(ctx context.Context, deadlines step.Deadlines) step.Answer
	Settle(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer
	GiveBack(ctx context.Context, deadlines step.Deadlines) step.Answer
	Confirm(ctx context.Context)
	KeepMarks()
	Serving() []lbderegister.Pod
}

// PodLedger has an entry for each pod. Neither method blocks.
type PodLedger interface {
	Ledger(deadlines step.Deadlines) []ledger.Entry
	// Stopped returns the entries of the pods that are no longer there to be seen.
	Stopped() []ledger.Entry
}

// Entrances are the node's own addresses and ports by which clients come in.
type Entrances interface {
	Drain(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer
	Close(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer
	Ledger(removals lbderegister.NodeRemovals) []ledger.Entry
	PortsStillUsed() []uint16
}
