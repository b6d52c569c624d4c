package plan

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/internal/trigger/shutdown"
)

// Parts are those of a drain, with balancers that only record. One plan uses them up.
type Parts struct {
	Drain     drain.Parts
	Balancers *lbderegister.DryRun
	Mover     *pods.Mover
	Entrances *traffic.Node
	// Notes and Changed are those that the parts were given.
	Notes   *step.Notes
	Changed *step.Signal
}

// Planner says what a drain would do, and changes nothing.
type Planner struct {
	shutdown.Guard
	Drains *drain.Drainer
	// NewParts makes no call that blocks. The parts stop with ctx.
	NewParts func(context.Context, pods.Choices) Parts
	// TurnKeepers names the nodes that went down with a turn.
	TurnKeepers func(context.Context) []string
	// JournalErr is why the journal in StateDir cannot be written, if it cannot.
	JournalErr func() error
	StateDir   string
}

// ForNotice plans the drain that a trigger would start.
func (p Planner) ForNotice(ctx context.Context, n trigger.Notice) (api.Plan, error) {
	return p.make(ctx, n, nil)
}

// ForRequest plans a requested drain. Without a request it is one with no flags, and the plan names those that it would need.
func (p Planner) ForRequest(ctx context.Context, request *api.Request) (api.Plan, error) {
	return p.make(ctx, trigger.Notice{Source: trigger.Request, Permanent: request != nil && request.Force, Reboots: request != nil && request.Reboot != ""}, request)
}

func (p Planner) make(ctx context.Context, n trigger.Notice, request *api.Request) (api.Plan, error) {
	if p.UndoOnly {
		return emptyPlan(p.Self.Name, p.BadSettings), nil
	}
	// An idle agent would otherwise keep the memory of all the cluster's Services for minutes.
	defer func() { go debug.FreeOSMemory() }()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if _, err := p.Self.Await(ctx); err != nil {
		return api.Plan{}, fmt.Errorf("read the Node: %w", err)
	}
	if why := p.Exempt(); why != "" {
		return emptyPlan(p.Self.Name, why), nil
	}
	flags := cmp.Or(request, &api.Request{})
	f := &findings{Parts: p.NewParts(ctx, ChoicesOf(*flags))}
	if err := f.find(ctx, n, cmp.Or(flags.Timeout(), p.Timeout(n.Source))); err != nil {
		return api.Plan{}, err
	}
	plan := f.plan(p.Self.Name)
	services, _ := f.Mover.Services() // the plan was made from them
	if metalLB := services.OnMetalLB(); len(metalLB) > 0 && plan.Label {
		plan.Risks = append(plan.Risks, ledger.WithFix(doctor.MetalLBRisk(metalLB), "have clients reconnect, or drain at a quiet time"))
	}
	if n.Source == trigger.Request && request == nil && p.Settings.Pods.Move {
		plan.Risks = append(consentsNeeded(f.Mover), plan.Risks...)
	}
	plan.Risks = append(p.risksOfState(ctx, n), plan.Risks...)
	return plan.Fit(), nil
}

// ChoicesOf needs a valid request.
func ChoicesOf(request api.Request) pods.Choices {
	return pods.Choices{Selector: request.Selector(), GraceSeconds: int64(request.GracePeriodSeconds)}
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

func (p Planner) risksOfState(ctx context.Context, n trigger.Notice) (risks []string) {
	if down := slices.DeleteFunc(p.TurnKeepers(ctx), func(name string) bool { return name == p.Self.Name }); len(down) > 0 {
		risks = append(risks, ledger.WithFix("the drain may wait for the turn of a node that went down and is not back: "+step.List(down),
			"bring it back, delete its Node, or run nodeagent release on it"))
	}
	if p.Drains.Snapshot().OutOfService {
		risks = append(risks, ledger.WithFix("a drain has begun already, and this plan is for what it has left", "see nodeagent status, or undo that drain first"))
	}
	if problem := p.Kubelet.Problem(); n.Source == trigger.Shutdown && problem != "" {
		risks = append(risks, ledger.WithFix(problem, prestop.Fix))
	}
	if err := p.JournalErr(); err != nil {
		risks = append(risks, ledger.WithFix(err.Error(), "see that "+p.StateDir+" is writable and has room"))
	}
	return risks
}
