package agent

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func (a *agent) newDrainer() *drain.Drainer {
	if earlier := a.journal.Record().Drain; earlier != nil && earlier.Boot == a.boot && earlier.Ended {
		a.draining.Store(len(earlier.Notices) > 0)
	}
	return drain.New(drain.Options{
		NewParts: a.partsToDrain,
		Uptime:   journal.Uptime,
		Timeout:  a.drainTimeout,
		Exempt:   a.exempt,
		Journal:  a.journal,
		Boot:     a.boot,
		Observer: observer{a},
		Log:      a.Log,
	})
}

func (a *agent) partsToDrain(ctx context.Context, notes *step.Notes, changed func()) drain.Parts {
	parts := a.newParts(ctx, notes, changed, lbderegister.NewSet)
	a.latest.Store(parts)
	if a.drainer.Standing().Drain.Outcome != api.Drained {
		go a.noteKubeletsShutdown(ctx, notes)
	}
	forDrain := drain.Parts{Node: a.self, Turns: a.newTurns(ctx), Balancers: parts.balancers, Entrances: parts.entrances, PodLedger: parts.mover}
	if a.Config.Pods.Move {
		forDrain.Pods = parts.mover
	}
	return forDrain
}

// noteKubeletsShutdown says why pods are killed under the drain.
func (a *agent) noteKubeletsShutdown(ctx context.Context, notes *step.Notes) {
	for {
		changed := a.shutdownChanged.Next()
		if a.kubeletStopsPods() {
			notes.Add("kubelet's graceful shutdown stops the pods without waiting for their traffic")
			return
		}
		if !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
}
