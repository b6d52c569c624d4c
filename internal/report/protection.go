package report

// The conditions that the agent keeps on its Node.
const (
	// ConditionProtected is True while a power-off would be held and drained. Its reason is a Protection's.
	ConditionProtected = "ShutdownProtected"
	// ConditionDraining is True while a drain runs, with what it waits for as its message.
	// Afterwards its reason is the outcome, such as Drained, until the node is InService again.
	ConditionDraining = "DrainInProgress"
	// ConditionDrained is True from a drain's clean end until it is undone.
	ConditionDrained = "Drained"
)

// The reasons of ConditionDrained, and of ConditionDraining while it is True or the node is in service.
const (
	ReasonInService = "InService"
	// ReasonMachineLeaving means that the machine goes whatever happens, so no other node counts on it.
	ReasonMachineLeaving = "MachineLeaving"
	ReasonRequested      = "Requested"
)

// Protection says whether a power-off would be held and drained.
type Protection struct {
	Protected bool `json:"protected"`
	// Reason is one of the constants below.
	Reason string `json:"reason"`
	// Message names the cause and the fix.
	Message string `json:"message"`
}

// The reasons of a Protection.
const (
	ReasonLockHeld                = "LockHeld"
	ReasonNoLock                  = "NoLock"
	ReasonCapTooLow               = "DelayCapTooLow"
	ReasonKubeletGracefulShutdown = "KubeletGracefulShutdown"
	ReasonTriggerOff              = "TriggerOff"
	ReasonObserveOnly             = "ObserveOnly"
	ReasonControlPlane            = "ControlPlane"
	ReasonAgentStopped            = "AgentStopped"
)
