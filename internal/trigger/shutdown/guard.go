package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Guard keeps the lock in step with the Node, and says whether it protects the node.
type Guard struct {
	node.Policy
	Lock    *Lock
	Kubelet *Kubelet
	Events  *node.Events
	// BadSettings is the warning of an agent that could not use its settings file. UndoOnly means that it has no others.
	BadSettings string
	UndoOnly    bool
	Log         *slog.Logger
}

// FollowTimeout keeps logind's cap at the Node's timeout, as the cap cannot be raised in a shutdown.
func (g Guard) FollowTimeout(ctx context.Context) {
	var last time.Duration
	var lastErr error
	g.Self.Follow(ctx, func(self *corev1.Node) bool {
		timeout, err := g.TimeoutOf(self, trigger.Shutdown)
		if timeout != last && g.Lock.Wanted {
			g.Lock.SetTimeout(timeout)
			g.Log.Info("a shutdown will be held for up to " + timeout.String())
		}
		if err != nil && err.Error() != fmt.Sprint(lastErr) {
			g.Events.Warn("BadAnnotation", err.Error())
		}
		last, lastErr = timeout, err
		return true
	})
}

// Protection makes no call. It promises nothing once a forced drain has let the machine go, as nobody
// could take that promise back later.
func (g Guard) Protection(s drain.Snapshot) api.Protection {
	if g.UndoOnly {
		return api.Protection{Reason: api.ReasonBadSettings, Message: g.BadSettings}
	}
	protection := g.bySettings()
	if s.Forced && s.State() == api.Out && (protection.Protected || protection.Reason == api.ReasonNoLock) {
		return api.MachineLeaving()
	}
	if g.BadSettings != "" {
		if protection.Message += "; " + g.BadSettings; protection.Protected {
			protection.Reason = api.ReasonLastGoodSettings
		}
	}
	return protection
}

func (g Guard) bySettings() api.Protection {
	lock, timeout, exempt := g.Lock.Status(), g.Timeout(trigger.Shutdown), g.Exempt()
	switch {
	case g.Settings.ObserveOnly:
		return api.Protection{Reason: api.ReasonObserveOnly, Message: "the setting observeOnly is on"}
	case !g.Settings.Triggers.Shutdown:
		return api.Protection{Reason: api.ReasonTriggerOff, Message: "the setting triggers.shutdown is off"}
	case exempt != "":
		return api.Protection{Reason: api.ReasonControlPlane, Message: exempt}
	case !lock.Held:
		return api.Protection{Reason: api.ReasonNoLock, Message: cmp.Or(lock.Problem, ErrNotYet.Error())}
	case g.Kubelet.Problem() != "":
		return api.Protection{Reason: api.ReasonKubeletGracefulShutdown, Message: g.Kubelet.Problem() + ": " + prestop.Fix}
	case lock.Cap < timeout:
		message := fmt.Sprintf("logind holds a shutdown for only %s of the %s that a drain may take", lock.Cap, timeout)
		return api.Protection{Reason: api.ReasonCapTooLow, Message: cmp.Or(lock.Problem, message)}
	case lock.BypassedIn > 0:
		return api.Protection{Reason: api.ReasonRebootBypassesLock, Message: lock.Bypass() + ": " + inhibit.BypassFix}
	case lock.KubeletInhibits:
		return api.Protection{Protected: true, Reason: api.ReasonLockHeld, Message: "a shutdown is held, and " + g.Kubelet.Period()}
	}
	return api.Protection{Protected: true, Reason: api.ReasonLockHeld, Message: "a shutdown is held for up to " + timeout.String()}
}
