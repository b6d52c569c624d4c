package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
)

// standing is the drainer's, except that a drain counts as clean only while it stands. The report stays as it was.
func (a *agent) standing() drain.Standing {
	standing := a.drainer.Standing()
	amend := func(outcome api.Outcome, name, why string) {
		standing.Drain.Outcome, standing.Running = outcome, false
		standing.Drain.Steps = append(slices.Clone(standing.Drain.Steps),
			api.Step{Name: name, State: step.StateFailed, Text: why, Started: standing.Drain.Ended, Ended: standing.Drain.Ended})
	}
	if state := a.journal.Record().Drain; state != nil && a.leftAsItIs.Load() {
		standing = drain.Standing{Drain: api.Drain{Reason: "the settings cannot be used", Started: state.Started, Ended: state.Started}}
		amend(api.Failed, "settings", "the node stays as it is while its drain may be wanted")
	} else if standing.Drain.Outcome == api.Drained && state != nil && state.Ended && state.DrainedAt.IsZero() {
		standing.Drain.Reason = cmp.Or(a.self.Lifted(standing.Drain), "somebody has lifted the cordon or the label")
		amend(api.Incomplete, "since", standing.Drain.Reason+": drain it again, or withdraw the trigger")
	}
	return standing
}

// withdrawalFirst lets an uncordon that withdraws the trigger cancel the drain, and not fail it.
const withdrawalFirst = 500 * time.Millisecond

// followMarks notices when somebody lifts the cordon or the label. With no mark on the Node it makes no call.
func (a *agent) followMarks(ctx context.Context) {
	// What happened while no agent ran shows only in a fresh read.
	for unread := true; ; {
		nodeChanged, drainChanged := a.self.Changed.Next(), a.drainer.Changed()
		var retry <-chan time.Time
		if self, err := a.self.Live(); err == nil {
			_, cordoned := self.Annotations[node.CordonedAnnotation]
			_, excluded := self.Annotations[node.ExcludedAnnotation]
			lifted, own := a.self.Lifted(a.drainer.Standing().Drain), ""
			if node.LiftedOwn(self) != "" || unread && (cordoned || excluded) {
				own, err = a.self.Disown(ctx)
			}
			if unread = err != nil; unread {
				nodeChanged, retry = nil, time.After(5*time.Second)
			}
			if lifted+own != "" && step.Pause(ctx, nil, withdrawalFirst) {
				a.drainer.Recheck(a.liftedSince(own))
			}
		}
		select {
		case <-nodeChanged:
		case <-drainChanged:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// liftedSince adds to what the Node shows a mark that was lifted and set again, which voids a drain that has ended.
func (a *agent) liftedSince(own string) func(api.Drain) string {
	return func(last api.Drain) string {
		if last.Outcome == "" {
			return a.self.Lifted(last)
		}
		return cmp.Or(a.self.Lifted(last), own)
	}
}
