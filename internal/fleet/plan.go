package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
)

const (
	// sampledPlans is how many agents are asked for a plan. Each reads its load balancers for that.
	sampledPlans = 3
	// usualReturn is a guess at a boot, and at the time that pods and balancers then take.
	usualReturn    = 90
	parallelAsking = 16

	notRequired = "it requires no reboot"
	released    = "somebody has released it before it was back"
)

// Selection is the nodes to reboot. Its zero value is all.
type Selection struct {
	// Names are rebooted in their order.
	Names    []string
	Selector string
	// IfRequired leaves out the nodes that have no /var/run/reboot-required.
	IfRequired bool
	// Skip is no part of the fingerprint, so that a roll can go on without a node.
	Skip []string
}

func (s Selection) fingerprint() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %t", s.Names, s.Selector, s.IfRequired)))
}

// Phase is how far a node has come.
type Phase string

// The phases.
const (
	Pending    Phase = "pending"
	Draining   Phase = "draining"
	Rebooting  Phase = "rebooting"
	Recovering Phase = "recovering"
	Done       Phase = "done"
	Skipped    Phase = "skipped"
	Stopped    Phase = "stopped"
)

// Member is one node of a roll.
type Member struct {
	Node         string `json:"node"`
	Zone         string `json:"zone,omitempty"`
	ControlPlane bool   `json:"controlPlane,omitempty"`
	Phase        Phase  `json:"phase"`
	// Message says what it waits for, why it is skipped, or what to do.
	Message string  `json:"message,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`

	// begun means that an earlier roll has asked for its reboot.
	begun bool
}

// Progress is a roll at one moment, with the nodes in their order. Before the start it is the plan.
type Progress struct {
	Nodes []Member `json:"nodes"`
	// MaxOut is no more than the agents' turns allow.
	MaxOut          int      `json:"maxOut"`
	Resumed         bool     `json:"resumed,omitempty"`
	ExpectedSeconds int      `json:"expectedSeconds"`
	Risks           []string `json:"risks,omitempty"`
}

// Count returns how many nodes are in any of the phases.
func (p Progress) Count(phases ...Phase) (count int) {
	for _, m := range p.Nodes {
		if slices.Contains(phases, m.Phase) {
			count++
		}
	}
	return count
}

// Plan changes nothing but the annotations by which agents are asked.
func (r *Roll) Plan(ctx context.Context) (_ Progress, err error) {
	r.leases = &kube.LeaseHolder{API: r.Client.Leases, Namespace: r.Namespace, Identity: r.Identity, Duration: leaseDuration}
	if r.earlier, err = r.findEarlier(ctx); err != nil {
		return Progress{}, err
	}
	p := &r.progress
	r.id, p.Resumed = r.idAfter(r.earlier)
	if p.Nodes, err = r.members(ctx); err != nil {
		return Progress{}, err
	}
	if err := r.refuseUnknownSkip(ctx); err != nil {
		return Progress{}, err
	}
	if err := r.askAgents(ctx); err != nil {
		return Progress{}, err
	}
	// Nodes that are out already go first, and the control plane last.
	rank := func(m Member) int {
		switch {
		case m.begun:
			return -1
		case m.ControlPlane:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(p.Nodes, func(a, b Member) int { return rank(a) - rank(b) })
	r.estimate(ctx)
	if err := r.refuseIfAnotherIsOut(ctx); err != nil {
		return Progress{}, err
	}
	return r.snapshot(), nil
}

func (r *Roll) members(ctx context.Context) (members []Member, err error) {
	byName := map[string]Member{}
	err = r.Client.Nodes.Each(ctx, kube.Query{Labels: r.Selection.Selector}, func(n *corev1.Node) bool {
		m := Member{Node: n.Name, Zone: n.Labels[corev1.LabelTopologyZone], ControlPlane: node.IsControlPlane(n), Phase: Pending}
		switch mark := api.RollMarkIn(n.Annotations); {
		case mark == api.RollMark{ID: r.id, Boot: api.RollDone}:
			m.Phase = Done
		case mark == api.RollMark{ID: r.id, Boot: api.RollReleased}:
			m.Phase, m.Message = Skipped, released
		case slices.Contains(r.Selection.Skip, n.Name):
			m.Phase, m.Message = Skipped, "--skip names it"
		case node.WhyNoAgent(n) != "":
			m.Phase, m.Message = Skipped, node.WhyNoAgent(n)
		default:
			m.begun = mark.IsOpen() && (mark.ID == r.id || isRebootRequested(n))
		}
		byName[m.Node], members = m, append(members, m)
		return true
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("list the nodes: %w", err)
	case len(members) == 0:
		return nil, errors.New("no node matches")
	case len(r.Selection.Names) == 0:
		slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Node, b.Node)) })
		return members, nil
	}
	members = nil
	for _, name := range r.Selection.Names {
		m, found := byName[name]
		if !found {
			return nil, fmt.Errorf("%.80q is named twice, or is not among the nodes: `kubectl get nodes` lists them", name)
		}
		members = append(members, m)
		delete(byName, name)
	}
	return members, nil
}

// askAgents asks only those whose answer decides the plan. Each of the others is asked at its turn.
func (r *Roll) askAgents(ctx context.Context) error {
	var all errgroup.Group
	all.SetLimit(parallelAsking)
	for i := range r.progress.Nodes {
		if m := &r.progress.Nodes[i]; m.Phase == Pending && !m.begun && (m.ControlPlane || r.Selection.IfRequired) {
			all.Go(func() error {
				terms, err := r.terms(ctx, m.Node)
				switch {
				case errors.Is(err, control.ErrNoAgent) && m.ControlPlane:
					m.Phase, m.Message = Skipped, err.Error()
				case err == nil && terms.Refused != "" && m.ControlPlane:
					m.Phase, m.Message = Skipped, terms.Refused
				case err == nil && r.Selection.IfRequired && !terms.Required:
					m.Phase, m.Message = Skipped, notRequired
				case control.IsFinal(err):
					return err
				}
				return nil
			})
		}
	}
	return cmp.Or(all.Wait(), ctx.Err())
}

func (r *Roll) terms(ctx context.Context, name string) (control.RebootTerms, error) {
	answer, err := r.Ask(ctx, name, control.Question{Kind: control.AskReboot, IfRequired: r.Selection.IfRequired})
	if err != nil {
		return control.RebootTerms{}, err
	}
	return *answer.Reboot, nil
}

// estimate goes by the plans of the first few nodes.
func (r *Roll) estimate(ctx context.Context) {
	p := &r.progress
	p.MaxOut = r.MaxOut
	pending := slices.DeleteFunc(slices.Clone(p.Nodes), func(m Member) bool { return m.Phase != Pending })
	fresh := slices.DeleteFunc(slices.Clone(pending), func(m Member) bool { return m.begun })
	drainSeconds := 0
	for i, m := range fresh[:min(len(fresh), sampledPlans)] {
		answer, err := r.Ask(ctx, m.Node, control.Question{Kind: control.AskPlan, Request: &api.Request{Reboot: "planned"}})
		if err != nil {
			p.Risks = append(p.Risks, err.Error())
			continue
		}
		drainSeconds = max(drainSeconds, answer.Plan.ExpectedSeconds)
		for _, risk := range answer.Plan.AllRisks() {
			p.Risks = append(p.Risks, m.Node+": "+risk)
		}
		if i == 0 && r.MaxOut > 1 {
			r.keepWithinTurns(ctx, m.Node)
		}
	}
	for group := range groups(pending) {
		width := p.widthOf(group[0])
		p.ExpectedSeconds += (len(group) + width - 1) / width * (drainSeconds + usualReturn)
	}
}

// keepWithinTurns spares drains from using up their time in the queue.
func (r *Roll) keepWithinTurns(ctx context.Context, name string) {
	terms, err := r.terms(ctx, name)
	nodes, countErr := r.Client.Nodes.Count(ctx)
	if limit := (config.Turns{AtOnce: terms.AtOnce}).Limit(nodes); err == nil && countErr == nil && limit < r.MaxOut {
		r.progress.MaxOut = limit
		r.progress.Risks = append(r.progress.Risks, fmt.Sprintf("the agents' setting turns.atOnce lets only %d be out at once", limit))
	}
}

func (p Progress) widthOf(m Member) int {
	if m.ControlPlane {
		return 1
	}
	return p.MaxOut
}

// groups yields the runs of nodes that may be out together.
func groups(members []Member) func(yield func([]Member) bool) {
	return func(yield func([]Member) bool) {
		for len(members) > 0 {
			first := members[0]
			end := slices.IndexFunc(members, func(m Member) bool { return m.Zone != first.Zone || m.ControlPlane != first.ControlPlane })
			if end < 0 {
				end = len(members)
			}
			if !yield(members[:end]) {
				return
			}
			members = members[end:]
		}
	}
}

func requestOf(n *corev1.Node) *api.Request {
	value, set := n.Annotations[api.DrainAnnotation]
	if request, _ := api.ParseRequest(value); set {
		return request
	}
	return nil
}

func isRebootRequested(n *corev1.Node) bool {
	request := requestOf(n)
	return request != nil && request.Reboot != ""
}
