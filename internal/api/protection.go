package api

// The conditions that the agent keeps on its Node.
const (
	// ConditionProtected is True while a power-off would be held and drained. Its reason is a Protection's.
	ConditionProtected = "ShutdownProtected"
	// ConditionDraining is True while a drain runs, with what it waits for as its message.
	// Afterwards its reason is the outcome, such as Drained, until the node is InService again.
	ConditionDraining = "DrainInProgress"
	// ConditionDrained is True from a drain's clean end until it is undone, or somebody lifts its cordon or label.
	ConditionDrained = "Drained"
)

// The reasons of ConditionDrained, and of ConditionDraining while it is True or the node is in service.
const (
	ReasonInService = "InService"
	// ReasonReturning is ConditionDraining's while a drain is being undone.
	ReasonReturning = "Returning"
	// ReasonMachineLeaving means that the machine goes whatever happens, so no other node counts on it.
	ReasonMachineLeaving = "MachineLeaving"
	ReasonRequested      = "Requested"
)

// Protection says whether a power-off would be held and drained.
type Protection struct {
	Protected bool `json:"protected"`
	// Reason is one of the constants below, or ReasonMachineLeaving.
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
	// ReasonLastGoodSettings is ReasonLockHeld for an agent whose settings file has an error.
	ReasonLastGoodSettings = "LastGoodSettings"
	// ReasonBadSettings means that the file has an error and no good one is known, so the agent only undoes.
	ReasonBadSettings = "BadSettings"
	// ReasonRebootBypassesLock is for systemd before 251.
	ReasonRebootBypassesLock = "RebootBypassesLock"
	// ReasonUnknown is a command's, where the agent said protected and nothing shows whether it still runs.
	ReasonUnknown = "Unknown"
)

// MachineLeaving is the protection of a node whose forced drain has ended.
func MachineLeaving() Protection {
	return Protection{Reason: ReasonMachineLeaving, Message: "the drain has ended, and the machine is going or has gone"}
}
