package agent

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// lookTimeout bounds a plan, and the doctor's checks.
const lookTimeout = 20 * time.Second

// plan says what a requested drain would do, and changes nothing.
func (a *agent) plan(ctx context.Context) (api.Plan, error) {
	return a.planFor(ctx, trigger.Notice{Source: trigger.Request})
}

func (a *agent) planFor(ctx context.Context, n trigger.Notice) (api.Plan, error) {
	if a.Source.UndoOnly {
		return plan.Skipped(a.Node, a.Source.warning()), nil
	}
	// An idle agent would otherwise keep the memory of all the cluster's Services for minutes.
	defer func() { go debug.FreeOSMemory() }()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if _, err := a.self.Await(ctx); err != nil {
		return api.Plan{}, fmt.Errorf("read the Node: %w", err)
	}
	now, timeout := time.Now(), a.timeout(n.Source)
	if !n.Deadline.IsZero() {
		timeout = max(min(timeout, n.Deadline.Sub(now)), 0)
	}
	if why := a.exempt(); why != "" {
		return plan.Skipped(a.Node, why), nil
	}

	in := a.pretendedParts(ctx)
	in.Budget = step.Deadlines{Start: now, Deadline: now.Add(timeout), Forced: n.Forced, Permanent: n.Permanent, Replaced: n.Replaced,
		Tainted: n.Source == trigger.Taint}
	plan, err := plan.Make(ctx, in)
	if err != nil {
		return api.Plan{}, err
	}
	services, _ := in.Mover.Services() // the plan was made from them
	if metalLB := services.OnMetalLB(); len(metalLB) > 0 && plan.Label {
		plan.Risks = append(plan.Risks, ledger.WithFix(doctor.MetalLBRisk(metalLB), "have clients reconnect, or drain at a quiet time"))
	}
	if n.Source == trigger.Request && a.Config.Pods.Move {
		plan.Risks = append(consentsNeeded(in.Mover), plan.Risks...)
	}
	plan.Risks = append(a.risksOfState(n), plan.Risks...)
	return plan.Fit(), nil
}

// pretendedParts are a drain's own parts, with balancers that only pretend to change.
func (a *agent) pretendedParts(ctx context.Context) plan.Input {
	notes, changed := &step.Notes{Log: slog.New(slog.DiscardHandler)}, new(step.Signal)
	var balancers *lbderegister.DryRun
	parts := a.newParts(ctx, notes, changed.Wake, func(ctx context.Context, options lbderegister.Options) *lbderegister.Set {
		balancers = lbderegister.NewDryRun(ctx, options)
		return balancers.Set
	})
	return plan.Input{
		Node: a.Node, MovePods: a.Config.Pods.Move, Peers: a.self.Peers,
		Balancers: balancers, Mover: parts.mover, Entrances: parts.entrances, Notes: notes, Changed: changed,
	}
}

// consentsNeeded foresees what the command drain would refuse.
func consentsNeeded(mover *pods.Mover) (risks []string) {
	var bare, scratch []string
	all, _ := mover.Pods.Items() // the plan was made from them
	for _, pod := range all {
		movable, hasNoController, _ := pods.EvictionRisks(pod)
		if hasNoController {
			bare = append(bare, pod.Namespace+"/"+pod.Name)
		}
		if movable && pods.HoldsDataInEmptyDir(pod) {
			scratch = append(scratch, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(bare) > 0 {
		risks = append(risks, ledger.WithFix("`drain` needs --force, and then evicts the pods that have no controller: "+step.List(bare),
			"give them a controller, or leave them out with --pod-selector"))
	}
	if len(scratch) > 0 {
		risks = append(risks, ledger.WithFix("`drain` needs --delete-emptydir-data, as pods would lose their emptyDir: "+step.List(scratch),
			"keep that data on a persistent volume, or leave them out with --pod-selector"))
	}
	return risks
}

func (a *agent) risksOfState(n trigger.Notice) (risks []string) {
	if a.draining.Load() {
		risks = append(risks, ledger.WithFix("a drain has begun already, and this plan is for what it has left", "see nodeagent status, or undo that drain first"))
	}
	if n.Source == trigger.Shutdown && a.shutdown.Status().KubeletInhibits {
		risks = append(risks, ledger.WithFix(host.KubeletProblem, "turn it off, as nodeagent doctor describes"))
	}
	if err := a.journal.Err(); err != nil {
		risks = append(risks, ledger.WithFix(err.Error(), "see that "+a.StateDir+" is writable and has room"))
	}
	return risks
}
