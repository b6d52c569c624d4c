package agent

import (
	"cmp"
	"fmt"

	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/report"
)

// protection makes no call. It changes with a.shutdownChanged and with the Node.
func (a *agent) protection() report.Protection {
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
	}
	return report.Protection{Protected: true, Reason: report.ReasonLockHeld, Message: "a shutdown is held for up to " + timeout.String()}
}
