package agent

import (
	"cmp"
	"fmt"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/report"
)

// protection makes no call. It changes with a.shutdownChanged and with the Node.
func (a *agent) protection() report.Protection {
	if a.Source.UndoOnly {
		return report.Protection{Reason: report.ReasonBadSettings, Message: a.Source.warning()}
	}
	protection := a.protectionBySettings()
	if a.Source.Problem != nil {
		if protection.Message += "; " + a.Source.warning(); protection.Protected {
			protection.Reason = report.ReasonLastGoodSettings
		}
	}
	return protection
}

// protectionIn promises nothing once the machine has been let go. Nobody could take that back later.
func (a *agent) protectionIn(standing drain.Standing) report.Protection {
	protection := a.protection()
	ended := standing.Drain.Outcome != "" && standing.Drain.Outcome != report.Cancelled
	if standing.Forced && ended && (protection.Protected || protection.Reason == report.ReasonNoLock) {
		return report.MachineLeaving()
	}
	return protection
}

func (a *agent) protectionBySettings() report.Protection {
	lock, timeout, exempt := a.shutdown.Status(), a.timeout(notice.Shutdown), a.exempt()
	switch {
	case a.Config.ObserveOnly:
		return report.Protection{Reason: report.ReasonObserveOnly, Message: "the setting observeOnly is on"}
	case !a.Config.Triggers.Shutdown:
		return report.Protection{Reason: report.ReasonTriggerOff, Message: "the setting triggers.shutdown is off"}
	case exempt != "":
		return report.Protection{Reason: report.ReasonControlPlane, Message: exempt}
	case !lock.Held:
		return report.Protection{Reason: report.ReasonNoLock, Message: cmp.Or(lock.Problem, "the shutdown lock is not held yet")}
	case lock.KubeletInhibits:
		return report.Protection{Reason: report.ReasonKubeletGracefulShutdown, Message: a.kubeletWarning()}
	case lock.Cap < timeout:
		message := fmt.Sprintf("logind holds a shutdown for only %s of the %s that a drain may take", lock.Cap, timeout)
		return report.Protection{Reason: report.ReasonCapTooLow, Message: cmp.Or(lock.Problem, message)}
	case lock.BypassedIn > 0:
		return report.Protection{Reason: report.ReasonRebootBypassesLock, Message: lock.Bypass() + ": " + inhibit.BypassFix}
	}
	return report.Protection{Protected: true, Reason: report.ReasonLockHeld, Message: "a shutdown is held for up to " + timeout.String()}
}
