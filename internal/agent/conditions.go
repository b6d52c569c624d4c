package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
)

const (
	// progressInterval spaces out what a drain waits for, as each write reaches every watcher of Nodes.
	progressInterval = 5 * time.Second
	// firstProgress lets the cordon and the label go first, and the first steps end.
	firstProgress = 500 * time.Millisecond
	// alarmAfter keeps a start, or a restart of logind, from showing as a loss of protection.
	alarmAfter = 3 * time.Second
)

// conditionState belongs to publishConditions.
type conditionState struct {
	progressDue      step.Pace
	unprotectedSince time.Time
}

// publishConditions keeps the Node's conditions true until ctx ends. It writes only what has changed.
func (a *agent) publishConditions(ctx context.Context) {
	defer a.publishStop(ctx)
	for backOff := time.Second; ctx.Err() == nil; {
		drainChanged, lockChanged, nodeChanged := a.drainer.Changed(), a.shutdownChanged.Next(), a.self.Changed.Next()
		var later <-chan time.Time
		if self, err := a.self.Live(); err == nil {
			due, heldBack, err := a.conditionsDue(ctx, self)
			if heldBack {
				later = time.After(time.Second)
			} else if !a.inPod() {
				later = time.After(node.RenewEvery / 5)
			}
			if err = errors.Join(err, a.self.SetConditions(ctx, due...)); err == nil {
				backOff = time.Second
			} else if ctx.Err() == nil {
				if backOff == time.Second {
					a.Log.Warn("the Node's conditions cannot be written", "cause", err)
				}
				later, backOff = time.After(backOff), min(2*backOff, 2*time.Minute)
			}
		}
		select {
		case <-drainChanged:
		case <-lockChanged:
		case <-nodeChanged:
		case <-later:
		case <-ctx.Done():
		}
	}
}

// conditionsDue leaves out what can wait, and then says so.
func (a *agent) conditionsDue(ctx context.Context, self *corev1.Node) (due []corev1.NodeCondition, heldBack bool, err error) {
	state, standing := &a.conditions, a.standing()
	progress, drained := node.DrainConditions(standing)
	due = append(due, drained)
	shown := node.Condition(self, progress.Type)
	switch {
	case !standing.Running || shown.Status != progress.Status || shown.Message == progress.Message:
		due = append(due, progress)
	case time.Since(standing.Drain.Started) >= firstProgress && state.progressDue.Due(progressInterval):
		due = append(due, progress)
	default:
		heldBack = true
	}

	if drained.Reason == api.ReasonInService {
		due, err = a.self.WithoutForeign(ctx, due...)
	}

	switch protection := a.protectionIn(standing); {
	case standing.Forced && standing.Running && !protection.Protected: // a resumed drain has only the keeper's lock
	case protection.Protected, protection.Reason == api.ReasonMachineLeaving, a.Source.UndoOnly:
		state.unprotectedSince = time.Time{}
		due = append(due, node.ProtectionCondition(protection, a.inPod()))
	case state.unprotectedSince.IsZero():
		state.unprotectedSince, heldBack = time.Now(), true
	case time.Since(state.unprotectedSince) < alarmAfter:
		heldBack = true
	default:
		due = append(due, node.ProtectionCondition(protection, a.inPod()))
	}
	return due, heldBack, err
}

func (a *agent) inPod() bool { return a.ProbeFile != "" }

// awaitConditions returns once the Node shows how the drain has ended, or when ctx ends.
func (a *agent) awaitConditions(ctx context.Context) {
	want, _ := node.DrainConditions(a.standing())
	a.self.Follow(ctx, func(self *corev1.Node) bool {
		_, err := a.self.Live()
		shown := node.Condition(self, want.Type)
		return err == nil && (shown.Status != want.Status || shown.Message != want.Message)
	})
}

// publishStop keeps a node whose agent was removed from looking protected.
func (a *agent) publishStop(ctx context.Context) {
	self, err := a.self.Live()
	if err != nil || node.Condition(self, api.ConditionProtected).Status != corev1.ConditionTrue {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	stopped := node.ProtectionCondition(api.Protection{Reason: api.ReasonAgentStopped, Message: "the agent was stopped"}, a.inPod())
	stopped.Status = corev1.ConditionUnknown
	_ = a.self.SetConditions(ctx, stopped) // its permissions may have gone first
}
