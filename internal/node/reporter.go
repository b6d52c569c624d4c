package node

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/recovery"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// progressInterval spaces out what a drain waits for, as each write reaches every watcher of Nodes.
	progressInterval = 5 * time.Second
	// firstProgress lets the cordon and the label go first, and the first steps end.
	firstProgress = 500 * time.Millisecond
	// alarmAfter keeps a start, or a restart of logind, from showing as a loss of protection.
	alarmAfter = 3 * time.Second
)

// Reporter shows the drain's snapshot on the Node: as conditions, as Events, and as the last report.
// It is a drain.Observer.
type Reporter struct {
	Self     *Self
	Events   *Events
	Drains   *drain.Drainer
	Recovery *recovery.Watcher
	// Protection makes no call. It changes with the Node, and when LockChanged is woken.
	Protection  func(drain.Snapshot) api.Protection
	LockChanged *step.Signal
	// InPod is false for an agent that runs as a unit on the host.
	InPod bool
	Log   *slog.Logger

	// reportLost is woken when a report could not be put on the Node.
	reportLost step.Signal
	// These two belong to KeepConditions.
	progressDue      step.Pace
	unprotectedSince time.Time
}

// KeepConditions keeps the Node's conditions true until ctx ends. It writes only what has changed.
func (r *Reporter) KeepConditions(ctx context.Context) {
	defer r.publishStop(ctx)
	for backoff := (step.Backoff{First: time.Second, Longest: 2 * time.Minute}); ctx.Err() == nil; {
		drainChanged, lockChanged, nodeChanged := r.Drains.Changed().Next(), r.LockChanged.Next(), r.Self.Changed.Next()
		recoveryChanged := r.Recovery.BeganOrEnded.Next()
		var later <-chan time.Time
		if self, err := r.Self.Live(); err == nil {
			due, heldBack, err := r.conditionsDue(ctx, self)
			if heldBack {
				later = time.After(time.Second)
			} else if !r.InPod {
				later = time.After(RenewEvery / 5)
			}
			if err = errors.Join(err, r.Self.SetConditions(ctx, due...)); err == nil {
				backoff.Reset()
			} else if ctx.Err() == nil {
				if !backoff.Retrying() {
					r.Log.Warn("the Node's conditions cannot be written", "cause", err)
				}
				later = time.After(backoff.Next())
			}
		}
		select {
		case <-drainChanged:
		case <-recoveryChanged:
		case <-lockChanged:
		case <-nodeChanged:
		case <-later:
		case <-ctx.Done():
		}
	}
}

// conditionsDue leaves out a change that can wait, and then returns heldBack.
func (r *Reporter) conditionsDue(ctx context.Context, self *corev1.Node) (due []corev1.NodeCondition, heldBack bool, err error) {
	snapshot := r.Drains.Snapshot()
	progress, drained := DrainConditions(snapshot, r.Recovery.Waiting() != "")
	due = append(due, drained)
	shown := Condition(self, progress.Type)
	switch {
	case !snapshot.Running || shown.Status != progress.Status || shown.Message == progress.Message:
		due = append(due, progress)
	case time.Since(snapshot.Drain.Started) >= firstProgress && r.progressDue.Due(progressInterval):
		due = append(due, progress)
	default:
		heldBack = true
	}

	if drained.Reason == api.ReasonInService {
		due, err = r.Self.WithoutForeign(ctx, due...)
	}

	switch protection := r.Protection(snapshot); {
	case snapshot.Forced && snapshot.Running && !protection.Protected: // a resumed drain has only the keeper's lock
	case protection.Protected, protection.Reason == api.ReasonMachineLeaving, protection.Reason == api.ReasonBadSettings:
		r.unprotectedSince = time.Time{}
		due = append(due, ProtectionCondition(protection, r.InPod))
	case r.unprotectedSince.IsZero():
		r.unprotectedSince, heldBack = time.Now(), true
	case time.Since(r.unprotectedSince) < alarmAfter:
		heldBack = true
	default:
		due = append(due, ProtectionCondition(protection, r.InPod))
	}
	return due, heldBack, err
}

// publishStop keeps a node whose agent was removed from looking protected.
func (r *Reporter) publishStop(ctx context.Context) {
	self, err := r.Self.Live()
	if err != nil || Condition(self, api.ConditionProtected).Status != corev1.ConditionTrue {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	stopped := ProtectionCondition(api.Protection{Reason: api.ReasonAgentStopped, Message: "the agent was stopped"}, r.InPod)
	stopped.Status = corev1.ConditionUnknown
	_ = r.Self.SetConditions(ctx, stopped) // its permissions may have gone first
}
