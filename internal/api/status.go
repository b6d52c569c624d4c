package api

import (
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

// State is where a node stands.
type State string

// The states of a node.
const (
	InService State = "in-service"
	Draining  State = "draining"
	// Out means that a drain has ended, well or not, and a trigger still holds the node out.
	Out State = "out"
	// Returning means that a drain is being undone.
	Returning State = "returning"
)

// Status is one node at one moment.
type Status struct {
	Node string `json:"node"`
	// Time is by the agent's clock, as are the times of its drains.
	Time time.Time `json:"time,omitzero"`
	// Stale says why this status may be out of date. It is empty for one that the agent has just sent.
	Stale      string     `json:"stale,omitempty"`
	Version    string     `json:"version,omitempty"`
	Protection Protection `json:"protection"`
	State      State      `json:"state"`
	// Off means that the machine is off, going off or out of reach, and StillServing that it is Out but in its balancers.
	Off          bool `json:"off,omitempty"`
	StillServing bool `json:"stillServing,omitempty"`
	// KeepsTurn means that it went down with a turn, which other nodes may be waiting for.
	KeepsTurn bool `json:"keepsTurn,omitempty"`
	// Recovering completes "waiting for ...", from the end of an undo until the node serves as before.
	Recovering string `json:"recovering,omitempty"`
	// NotReady is what the agent sees of its Node, and Agentless means that the node can run no agent.
	NotReady  bool `json:"notReady,omitempty"`
	Agentless bool `json:"-"`
	// Outcome is set while the node is Out.
	Outcome Outcome `json:"outcome,omitempty"`
	// Message says what still keeps the node from full service, or is that of the Node's condition.
	Message string `json:"message,omitempty"`
	// HeldBy are the triggers that want the node out.
	HeldBy []Hold `json:"heldBy,omitempty"`
	// Request is the value of the drain request that the agent has acted on.
	Request string `json:"request,omitempty"`

	Drain *Drain `json:"drain,omitempty"`
	Progress
	Last *Drain `json:"last,omitempty"`
}

// Hold is a trigger that wants the node out.
type Hold struct {
	Trigger trigger.Source `json:"trigger"`
	Reason  string         `json:"reason"`
}

// Progress is the detail of a running drain. Each list starts with what is still waited for, and
// its More counts what was left out.
type Progress struct {
	Balancers     []BalancerProgress `json:"balancers,omitempty"`
	MoreBalancers int                `json:"moreBalancers,omitempty"`
	Entrances     []EntranceProgress `json:"entrances,omitempty"`
	MoreEntrances int                `json:"moreEntrances,omitempty"`
	Pods          []PodProgress      `json:"pods,omitempty"`
	MorePods      int                `json:"morePods,omitempty"`
}

// BalancerProgress is a group of targets that holds the node or some of its pods.
type BalancerProgress struct {
	Provider string `json:"provider"`
	Name     string `json:"name"`
	// Targets counts those on this node, and Left those of them whose removal is confirmed.
	Targets          int `json:"targets"`
	Left             int `json:"left"`
	HealthyElsewhere int `json:"healthyElsewhere"`
	// Stays means that the node is not leaving it.
	Stays bool   `json:"stays,omitempty"`
	Error string `json:"error,omitempty"`
}

// EntranceProgress is a port of the node, or a leaving pod.
type EntranceProgress struct {
	Name  string `json:"name"`
	InUse int    `json:"inUse"`
	// Trend has the flows in use in each of the last seconds, oldest first. A second in which any
	// traffic passed counts as at least one.
	Trend []int `json:"trend,omitempty"`
	// Waiting completes "waiting for ...". It is empty once the entrance has drained.
	Waiting string `json:"waiting,omitempty"`
}

// PodProgress is one pod that is being moved, or that is waited for though it stays.
type PodProgress struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Method is that of a PlannedPod, and is empty until it has been decided.
	Method string `json:"method,omitempty"`
	// Waiting completes "waiting for ...". It is empty once the pod has gone.
	Waiting string `json:"waiting,omitempty"`
}

// NotBack completes "waiting for ...". It is empty for a node that serves as it did before any drain.
func (s Status) NotBack() string {
	switch {
	case s.State == Draining:
		return "its drain to end and be undone"
	case s.State == Out && len(s.HeldBy) > 0:
		return "its drain to be undone, which stands as " + s.HeldBy[0].Reason
	case s.State != InService:
		return "its drain to be undone"
	case s.NotReady:
		return "the Node to be Ready"
	}
	return s.Recovering
}

// IsAlarming reports whether a monitor should fail: the node is off, is left out, is not back in full, or is unprotected other than by choice.
func (s Status) IsAlarming() bool {
	if s.State == Draining {
		return s.Off || s.KeepsTurn || s.Protection.Reason == ReasonAgentStopped
	}
	byChoice := s.Agentless || slices.Contains([]string{ReasonControlPlane, ReasonTriggerOff, ReasonObserveOnly}, s.Protection.Reason)
	return s.Off || s.KeepsTurn || s.NotBack() != "" || !s.Protection.Protected && !byChoice
}

// EndWith turns the status of a running drain into that of its end.
func (s *Status) EndWith(last *Drain) {
	s.State, s.Outcome, s.Last, s.Drain, s.Progress = Out, last.Outcome, last, nil, Progress{}
	if last.Trigger == trigger.Shutdown {
		s.Protection = MachineLeaving()
	}
}
