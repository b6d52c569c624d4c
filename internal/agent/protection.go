package agent

import (
	"cmp"
	"fmt"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// protection makes no call. It changes with a.shutdownChanged and with the Node.
func (a *agent) protection() api.Protection {
	if a.Source.UndoOnly {
		return api.Protection{Reason: api.ReasonBadSettings, Message: a.Source.warning()}
	}
	protection := a.protectionBySettings()
	if a.Source.Problem != nil {
		if protection.Message += "; " + a.Source.warning(); protection.Protected {
			protection.Reason = api.ReasonLastGoodSettings
		}
	}
	return protection
}

// protectionIn promises nothing once the machine has been let go. Nobody could take that back later.
func (a *agent) protectionIn(standing drain.Standing) api.Protection {
	protection := a.protection()
	ended := standing.Drain.Outcome != "" && standing.Drain.Outcome != api.Cancelled
	if standing.Forced && ended && (protection.Protected || protection.Reason == api.ReasonNoLock) {
		return api.MachineLeaving()
	}
	return protection
}

func (a *agent) protectionBySettings() api.Protection {
	lock, timeout, exempt := a.shutdown.Status(), a.timeout(trigger.Shutdown), a.exempt()
	switch {
	case a.Config.ObserveOnly:
		return api.Protection{Reason: api.ReasonObserveOnly, Message: "the setting observeOnly is on"}
	case !a.Config.Triggers.Shutdown:
		return api.Protection{Reason: api.ReasonTriggerOff, Message: "the setting triggers.shutdown is off"}
	case exempt != "":
		return api.Protection{Reason: api.ReasonControlPlane, Message: exempt}
	case !lock.Held:
		return api.Protection{Reason: api.ReasonNoLock, Message: cmp.Or(lock.Problem, "the shutdown lock is not held yet")}
	case lock.KubeletInhibits:
		return api.Protection{Reason: api.ReasonKubeletGracefulShutdown, Message: a.kubeletWarning()}
	case lock.Cap < timeout:
		message := fmt.Sprintf("logind holds a shutdown for only %s of the %s that a drain may take", lock.Cap, timeout)
		return api.Protection{Reason: api.ReasonCapTooLow, Message: cmp.Or(lock.Problem, message)}
	case lock.BypassedIn > 0:
		return api.Protection{Reason: api.ReasonRebootBypassesLock, Message: lock.Bypass() + ": " + inhibit.BypassFix}
	}
	return api.Protection{Protected: true, Reason: api.ReasonLockHeld, Message: "a shutdown is held for up to " + timeout.String()}
}
