package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Forecast is what a drain would do with one pod.
type Forecast struct {
	Pod *corev1.Pod
	Plan
	// Controller is the kind of its controller, also while it is detached.
	Controller string
	// Order counts from 1, and is zero for a pod that stays. After is what it waits for to go first.
	Order int
	After string
	// LeavesServices means that it would be taken out of them before it stops.
	LeavesServices bool
	// Risks each complete a sentence that starts with the pod's name, and end with a fix.
	Risks []string
	// Blocked names what keeps it from going as things stand.
	Blocked, blockedFix string
	// standby names the member that is taken to wait for this one to go.
	standby string

	move *move
	// previous is the member of its StatefulSet that goes before it.
	previous *Forecast
}

// Unmoved is the forecast for a node whose pods all stay. why completes "as ...".
func Unmoved(pods []*corev1.Pod, why string) []*Forecast {
	forecasts := make([]*Forecast, len(pods))
	for i, pod := range pods {
		forecasts[i] = newForecast(pod, Plan{Method: Stay, Why: why})
	}
	return forecasts
}

func newForecast(pod *corev1.Pod, plan Plan) *Forecast {
	f := &Forecast{Pod: pod, Plan: plan}
	if owner := ownerOf(pod); owner != nil {
		f.Controller = owner.Kind
	}
	return f
}

// Foresee makes the decisions that Move would, and only reads. It needs the pods and Services
// listed, and leaves the Mover of no use for a drain. The pods come in the order that they go.
func (m *Mover) Foresee(ctx context.Context, deadlines step.Deadlines) ([]*Forecast, error) {
	m.working.Lock()
	defer m.working.Unlock()
	m.Warn = func(*corev1.Pod, string, string) {}
	if err := m.survey(deadlines); err != nil {
		return nil, err
	}
	byWorkload := make([][]*Forecast, len(m.workloads))
	all, untilFailure := errgroup.WithContext(ctx)
	all.SetLimit(parallelWorkloads)
	for i, w := range slices.Collect(maps.Values(m.workloads)) {
		all.Go(func() (err error) {
			byWorkload[i], err = w.foresee(pass{Context: untilFailure, deadlines: deadlines})
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	m.publish()
	forecasts := inOrder(slices.Concat(byWorkload...))
	return forecasts, foreseeReboot(pass{Context: ctx, deadlines: deadlines}, forecasts)
}

func (w *workload) foresee(p pass) ([]*Forecast, error) {
	if err := w.decideAll(p); err != nil {
		return nil, err
	}
	var forecasts []*Forecast
	for _, mv := range w.moves {
		f := newForecast(mv.pod, mv.plan)
		f.move, forecasts = mv, append(forecasts, f)
		if f.Method != Stay && !mv.isStopping() && mv.pod.Status.Phase != corev1.PodPending {
			f.checkBudgets(p)
		}
	}
	w.lineUp(p, forecasts)
	for _, f := range forecasts {
		if err := f.findRisks(p); err != nil {
			return nil, err
		}
	}
	return forecasts, nil
}

func (w *workload) decideAll(ctx pass) (err error) {
	// An empty cache keeps decide from starting a watch of the siblings, which few forecasts need.
	w.siblings = new(kube.Cache[corev1.Pod])
	needsSiblings := false
	for _, mv := range w.moves {
		switch {
		case mv.phase != planning:
		case mv.pod.DeletionTimestamp != nil:
			mv.plan = Plan{Method: Evict, Why: "it is terminating already"}
		default:
			if mv.plan, err = mv.decide(ctx); err != nil {
				return err
			}
		}
		mv.startOver()
		isLocal := slices.ContainsFunc(mv.services, func(s *kubeproxy.Service) bool { return s.Local })
		needsSiblings = needsSiblings || mv.plan.Method == OneAtATime || isLocal && mv.plan.Method != Stay
	}
	if w.siblings = nil; !needsSiblings || w.selector == nil {
		return nil
	}
	w.watchSiblings()
	for {
		if _, err = w.siblings.Items(); err == nil {
			return nil
		}
		if !step.Pause(ctx, nil, 5*time.Millisecond) {
			return fmt.Errorf("list the pods of %s/%s: %w", w.namespace, w.owner.Name, err)
		}
	}
}

// checkBudgets goes by their status, since even a dry-run eviction is a write.
func (f *Forecast) checkBudgets(ctx context.Context) {
	budgets, err := f.move.listedBudgets(ctx)
	if err != nil {
		f.addRisk("may be held by a budget, as those cannot be read: "+err.Error(), "run nodeagent doctor")
	}
	var refusing []*policyv1.PodDisruptionBudget
	for _, listed := range budgets {
		budget := listed.PodDisruptionBudget
		allows := allowsOneMore(budget, f.Method == ReplaceFirst) || !f.move.wasReady && allowsUnready(budget)
		if !allows && listed.selector.Matches(labels.Set(f.Pod.Labels)) {
			refusing = append(refusing, budget)
		}
	}
	if len(refusing) > 0 && f.Pinned != "" {
		f.stay(pinnedAndRefused, budgetsNamed(refusing))
	} else if len(refusing) > 0 {
		f.Blocked, f.blockedFix = budgetsNamed(refusing), ledger.OverrodeFix
	}
}

// stay gives no fix: the risk of a pinned pod has its own.
func (f *Forecast) stay(why reason, detail string) {
	f.Plan, f.Blocked = Plan{Method: Stay, reason: why, Why: why.plan(detail).Why, Pinned: f.Pinned}, ""
}

// lineUp puts a StatefulSet's Ready members in the order that nextMember gives them.
func (w *workload) lineUp(p pass, forecasts []*Forecast) {
	if w.statefulSet == nil {
		return
	}
	byMove := map[*move]*Forecast{}
	for _, f := range forecasts {
		byMove[f.move], f.move.plan = f, f.Plan
	}
	var previous *Forecast
	for mv := w.nextMember(); mv != nil; mv = w.nextMember() {
		f := byMove[mv]
		mv.released = true
		if !mv.awaitsMembers() {
			continue
		}
		members, _ := w.siblings.Items() // they have been listed
		down := w.memberDown(members, mv, 0)
		if down == "" {
			f.standby = w.memberDown(members, mv, math.MaxInt64)
		}
		if previous != nil && previous.Pinned != "" {
			down = previous.Pod.Name
		}
		switch {
		case down != "" && f.Pinned != "" && w.isPinned(p, down):
			f.stay(memberWouldBeDown, down)
			continue
		case down != "" && !w.isHere(down):
			f.Blocked = cmp.Or(f.Blocked, refusalByMember(down).by)
			f.blockedFix = cmp.Or(f.blockedFix, "mend that member, or if it is unready by design annotate the pods "+AwaitMembersAnnotation+"=false")
		}
		f.previous, previous = previous, f
	}
}

// inOrder numbers the pods: the ordinary ones first, then those that go last.
func inOrder(forecasts []*Forecast) []*Forecast {
	slices.SortFunc(forecasts, func(a, b *Forecast) int { return cmp.Compare(a.move.name, b.move.name) })
	taken := 0
	for _, last := range []bool{false, true} {
		before := taken
		for _, f := range forecasts {
			if f.Method == Stay || f.move.goesLast() != last {
				continue
			}
			f.Order = before + 1
			for p := f.previous; p != nil; p = p.previous {
				f.Order++
			}
			if f.previous != nil {
				f.After = f.previous.Pod.Name
			} else if before > 0 {
				f.After = "the other pods"
			}
			taken = max(taken, f.Order)
		}
	}
	slices.SortStableFunc(forecasts, func(a, b *Forecast) int { return cmp.Compare(cmp.Or(a.Order, taken+1), cmp.Or(b.Order, taken+1)) })
	return forecasts
}
