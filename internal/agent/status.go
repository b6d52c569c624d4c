package agent

import (
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
)

// status makes no call.
func (a *agent) status() api.Status {
	// The request is read first, so that the drain beside it is never an older one.
	status := api.Status{Node: a.Node, Time: time.Now(), Version: a.Version, Request: a.requests().ActedOn()}
	standing := a.standing()
	status.Protection = a.protectionIn(standing)
	record := a.journal.Record()
	if record.Drain != nil && record.Drain.Boot == a.boot {
		for _, n := range record.Drain.Notices {
			status.HeldBy = append(status.HeldBy, api.Hold{Trigger: n.Source, Reason: n.Reason})
		}
	}
	switch {
	case standing.Running:
		drain, running := a.drainer.Current()
		if !running {
			drain = standing.Drain
		}
		status.State, status.Drain, status.Progress = api.Draining, control.Abridged(drain), a.control.progress.latest()
		return status
	case standing.Drain.Outcome != "" && standing.Drain.Outcome != api.Cancelled:
		status.State, status.Outcome, status.Last = api.Out, standing.Drain.Outcome, control.Abridged(standing.Drain)
		return status
	case record.Drain != nil && !a.Config.ObserveOnly:
		status.State, status.Message = api.Returning, a.leftToUndo(record)
	default:
		status.State = api.InService
		if self, err := a.self.Get(); err == nil && self.Spec.Unschedulable && self.Annotations[node.CordonedAnnotation] == "" {
			status.Message = "somebody else has cordoned it: `kubectl uncordon " + a.Node + "` takes that back"
		}
	}
	if record.Last != nil {
		status.Last = control.Abridged(*record.Last)
	}
	return status
}

func (a *agent) leftToUndo(record journal.Record) string {
	var left []string
	if self, err := a.self.Get(); err == nil {
		if _, marked := self.Annotations[node.CordonedAnnotation]; marked {
			left = append(left, "the cordon")
		}
		if _, marked := self.Annotations[node.ExcludedAnnotation]; marked {
			left = append(left, "the label, which waits for any pod that is half moved")
		}
	}
	for _, removal := range record.Removals {
		if text := "the removal from " + removal.GroupName; !slices.Contains(left, text) {
			left = append(left, text)
		}
	}
	if len(left) == 0 {
		return ""
	}
	return "still to take back: " + step.List(left)
}

// drainPoll is how often followDrains looks while a drain runs. Between drains it sleeps.
const drainPoll = 100 * time.Millisecond

// followDrains samples each drain's progress, and watches for what should change its course.
func (a *agent) followDrains(ctx context.Context) {
	file := control.ReleaseFile{RunDir: a.RunDir}
	for leftPodsOut := false; ; {
		changed, rest := a.drainer.Changed(), time.Hour
		if drain, running := a.drainer.Current(); running {
			changed, rest = nil, drainPoll
			if file.Take(drain.Started) {
				a.drainer.Release("somebody touched " + file.Path())
			}
			a.control.progress.sample(a.latest.Load())
			shared := a.heldByOthers()
			if leftPodsOut && shared {
				a.drainer.Rerun() // the other trigger wants every pod moved
			}
			leftPodsOut = !shared && a.requests().InForce().PodSelector != ""
		} else {
			a.control.progress.sample(nil)
			leftPodsOut = false
		}
		if !step.Pause(ctx, changed, rest) {
			return
		}
	}
}
