package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// Shutdown is what stands between a power-off and the pods.
type Shutdown struct {
	Settings config.Config
	Status   inhibit.Status
	// Timeout is the longest that a shutdown's drain may take.
	Timeout time.Duration
	// Exempt says why the node is not drained, if it is not.
	Exempt string
	// KubeletProblem names the pods that kubelet's graceful shutdown would stop early, and KubeletPeriod says what the others get.
	KubeletProblem, KubeletPeriod string
	// UndoOnly means that the agent has no settings to go by.
	UndoOnly bool
}

// Check covers the lock, logind's delay cap and kubelet's own graceful shutdown.
func (s Shutdown) Check(context.Context) []api.Check {
	if !s.Settings.Triggers.Shutdown {
		off := "the setting triggers.shutdown is off"
		if s.UndoOnly {
			off = "the agent has no settings to go by"
		}
		return slices.Concat(lock.Skip(off), delayCap.Skip(off), kubeletOn.Skip(off))
	}
	return slices.Concat(s.lock(), s.delayCap(), s.kubelet())
}

// heard reports whether the status comes from logind as it is now.
func (s Shutdown) heard() bool { return s.Status.Held || s.Settings.ObserveOnly && s.Status.Cap > 0 }

func (s Shutdown) lock() []api.Check {
	switch {
	case !s.heard():
		return lock.Fail(cmp.Or(s.Status.Problem, "the shutdown lock is not held"),
			"on the node, see `systemctl status dbus systemd-logind` and start what is not running; the agent's pod needs /run/dbus, and to be privileged")
	case s.Status.BypassedIn > 0 && s.Exempt == "":
		return lock.Fail(s.Status.Bypass(), inhibit.BypassFix)
	case s.Settings.ObserveOnly:
		return lock.Skip("logind answers, and no lock is taken as the setting observeOnly is on")
	case s.Exempt != "":
		return lock.Warn("a shutdown is let go at once, as "+s.Exempt, "set controlPlane: true to drain such nodes")
	}
	return lock.Pass("the agent holds logind's delay lock")
}

func (s Shutdown) delayCap() []api.Check {
	switch message := fmt.Sprintf("logind holds a shutdown for up to %s, and a drain may take %s", s.Status.Cap, s.Timeout); {
	case !s.heard():
		return delayCap.Skip("not known without logind")
	case s.Status.Cap >= s.Timeout:
		return delayCap.Pass(message)
	case s.Settings.ObserveOnly:
		return delayCap.Skip(message + "; the agent raises that once observeOnly is off")
	default:
		if s.Status.Problem != "" {
			message += ": " + s.Status.Problem
		}
		return delayCap.Fail(message, "find the last InhibitDelayMaxSec in `systemd-analyze cat-config systemd/logind.conf` and remove it, "+
			"see that "+inhibit.DefaultDropInDir+" can be written, and run `systemctl kill -s HUP systemd-logind`")
	}
}

func (s Shutdown) kubelet() []api.Check {
	switch {
	case s.KubeletProblem != "":
		return kubeletOn.Fail(s.KubeletProblem, prestop.Fix)
	case s.Status.KubeletInhibits:
		return kubeletOn.Pass(s.KubeletPeriod)
	case !s.heard():
		return kubeletOn.Skip("not known without logind")
	}
	return kubeletOn.Pass("kubelet holds no shutdown lock, so it leaves the pods to the agent")
}
