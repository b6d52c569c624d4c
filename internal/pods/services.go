package pods

import (
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// exit is how far a pod has been taken away from its clients. takeBack clears it.
type exit struct {
	// begun means that it is to get no new clients.
	begun bool
	// byReadiness means that it is marked not Ready, and that the policy keeps it so.
	byReadiness bool
	// markedHere means that this run of the agent marked it.
	markedHere                  bool
	leftServices, leftBalancers time.Time
	// unused means that it stays, and had no client left when it left its Services.
	unused bool
	// wasSilent means that it had had no traffic for a moment by then.
	wasSilent bool
	// keptBy are the Services that go on sending to it.
	keptBy []*kubeproxy.Service
	// streamsSince is when only its open connections were left to wait for.
	streamsSince time.Time
	recheckDue   step.Pace
}

// route is how a pod can leave its Services.
type route struct {
	// mark means that being not Ready takes it out, and drop is the labels that it must lose.
	mark bool
	drop []string
	// hold means that a budget of the agent's own is to keep other tools from evicting it.
	hold bool
	// keptBy are the Services that neither takes it out of. why completes "as ...".
	keptBy   []*kubeproxy.Service
	why, fix string
}

const (
	notByReadiness    = "that does not go by readiness"
	notByReadinessFix = "let the pod be replaced first, or give it a preStop hook"
)

func (r route) leaves() bool { return r.mark || len(r.drop) > 0 }

// ignoresReadiness is false for a headless Service, which publishes pods that are not Ready for their peers' sake.
func ignoresReadiness(s *kubeproxy.Service) bool {
	return s.Annotations[kubeproxy.NEGAnnotation] != "" || s.PublishesNotReady && !s.Headless
}

func isForPeers(s *kubeproxy.Service) bool { return s.PublishesNotReady && s.Headless }

// needsNoSuccessor is true of a Service that is only scraped, or whose only clients go with the machine.
func needsNoSuccessor(s *kubeproxy.Service) bool {
	return s.ForMetrics || s.NodeLocal && len(s.Entrances) == 0
}

func only(services []*kubeproxy.Service, keep func(*kubeproxy.Service) bool) []*kubeproxy.Service {
	return slices.DeleteFunc(slices.Clone(services), func(s *kubeproxy.Service) bool { return !keep(s) })
}

func namesOf(services []*kubeproxy.Service) (names []string) {
	for _, service := range services {
		names = append(names, service.Name)
	}
	return names
}

// chooseRoute changes labels only where readiness cannot do the job, and only those of a pod that is
// detached: any other would be orphaned by it.
func (mv *move) chooseRoute(p pass, detached bool) (route, error) {
	if !mv.boolAnnotation(LeaveServicesAnnotation, true) {
		return route{keptBy: mv.services, why: "its annotation " + LeaveServicesAnnotation + " says so", fix: "remove that annotation"}, nil
	}
	lasts, err := mv.policies.marksLast.get(func() (bool, error) { return HasReadinessPolicy(p, mv.Client) })
	if err != nil {
		return route{}, err
	}
	r := route{mark: true, keptBy: only(mv.services, ignoresReadiness), why: notByReadiness, fix: notByReadinessFix}
	if !lasts {
		r = route{keptBy: mv.services, why: "the admission policy " + ReadinessPolicy + " is not installed", fix: "set the chart's value admissionPolicy.enabled"}
	}
	if !detached || len(r.keptBy) == 0 && !p.deadlines.ExternalEvictor {
		return r, nil
	}
	rules, err := mv.rules(p)
	if err != nil {
		return route{}, err
	}
	drop, whyNot := mv.labelsToDrop(rules)
	unbudgeted := !rules.hasBudget(without(mv.labels, drop...))
	switch {
	case len(r.keptBy) > 0 && whyNot != "":
		r.why += ", and " + whyNot
	case len(r.keptBy) > 0 && !lasts && !unbudgeted:
		r.why += ", and its budget would go on counting it"
	case len(r.keptBy) > 0, unbudgeted && rules.hasBudget(mv.labels):
		// In the second case its own budget would let the other tool evict a pod that is not Ready.
		r.drop, r.keptBy = drop, nil
	}
	// Under two budgets a pod cannot be evicted at all, and kubectl gives up.
	r.hold = p.deadlines.ExternalEvictor && r.leaves() && !rules.hasBudget(without(mv.labels, r.drop...))
	return r, nil
}

// leaveServices takes the pod out of its Services while it goes on running. The last endpoint of any
// of them stays in, as leaving early would only make the gap longer.
func (mv *move) leaveServices(p pass) (string, error) {
	if !mv.wasReady || !mv.exit.leftServices.IsZero() {
		return "", nil
	}
	if len(mv.services) == 0 {
		if !mv.Balancers.Reach(mv.target()).Direct {
			return "", nil
		}
		return mv.disrupt(p, mv.outOfTime(p), nil)
	}
	r, err := mv.chooseRoute(p, isDetached(mv.pod))
	if err != nil {
		return "", err
	}
	// A pod that must stop soon whatever its budget says is better out of its Services first.
	return mv.disrupt(p, mv.outOfTime(p), func(ctx context.Context) (string, error) {
		gap, err := mv.findEndpoints(ctx, mv.services)
		if err != nil {
			return "", err
		}
		if gap.coming != "" && !step.Passed(mv.replaceBy(p)) {
			return mv.retryIn(time.Second, "another Ready pod of the Service "+gap.coming), nil
		}
		if len(gap.unserved) > 0 && !mv.scaledToZero() {
			if p.mayCallOff() && mv.plan.Pinned != "" {
				// Stopping it would rule the reboot out, and so leave it down.
				return mv.stay(pinnedAndLast, gap.unserved[0].Name), nil
			}
			if mv.undoing {
				mv.phase = givingBack
			}
			if mv.undoing || mv.workload.replacement.lost && !mv.outOfTime(p) {
				return mv.retryIn(time.Second, "another Ready pod of the Service "+gap.unserved[0].Name), nil
			}
			r = mv.routeOfLast(gap)
		}
		return "", mv.follow(ctx, r)
	})
}

// leaveServicesToStay is for a pod that goes down with the machine.
func (mv *move) leaveServicesToStay(p pass) (string, error) {
	if !mv.leavesWithMachine(p.deadlines) || !mv.exit.leftServices.IsZero() {
		return "", nil
	}
	if !mv.verdict.Read && !mv.outOfTime(p) {
		return "a first reading", nil
	}
	r, err := mv.chooseRoute(p, false)
	if err != nil {
		return "", err
	}
	return mv.disrupt(p, true, func(ctx context.Context) (string, error) {
		gap, err := mv.findEndpoints(ctx, mv.services)
		switch {
		case err != nil:
			return "", err
		case len(gap.unserved) == 0:
			return "", mv.follow(ctx, r)
		case !p.deadlines.EntrancesDrained && !mv.outOfTime(p):
			return mv.retryIn(time.Second, "the node's traffic, as it is the last endpoint of "+gap.unserved[0].Name), nil
		}
		if r.mark && p.deadlines.Held && !p.deadlines.Alone {
			// Its clients are then refused at once, and do not hang on a dead machine.
			if err := mv.markNotReady(ctx); err != nil && !isRefusal(err) {
				return "", err
			}
		}
		return "", mv.follow(ctx, mv.routeOfLast(gap))
	})
}

func (mv *move) routeOfLast(g gap) route {
	return route{keptBy: mv.services, why: "it was the last endpoint of " + g.unserved[0].Name, fix: "have that Service select a pod on another node too"}
}

func (mv *move) leavesWithMachine(deadlines step.Deadlines) bool {
	return deadlines.Forced && mv.wasReady && len(only(mv.services, needsNoSuccessor)) < len(mv.services)
}

func (mv *move) follow(ctx context.Context, r route) error {
	if r.leaves() {
		err := mv.markNotReady(ctx)
		if err == nil {
			mv.exit.markedHere, mv.exit.byReadiness = true, r.mark
			err = mv.relabel(ctx, r)
		}
		switch {
		case isRefusal(err) && mv.exit.byReadiness:
			r.keptBy, r.why = only(mv.services, ignoresReadiness), "changing its labels was refused: "+err.Error()
			r.fix, r.drop = "exempt the agent's user from that rule", nil
		case isRefusal(err):
			r = route{keptBy: mv.services, why: "the change was refused: " + err.Error(), fix: "exempt the agent's user from that rule"}
		case err != nil:
			return err
		}
	}
	mv.exit.keptBy, mv.facts.WhyInServices, mv.facts.InServicesFix = r.keptBy, r.why, r.fix
	if r.leaves() {
		mv.turnAwayNewClients()
		mv.exit.leftServices = time.Now()
		neverUsed := mv.verdict.Read && mv.verdict.LastUsed.IsZero() && mv.settle() == traffic.KubeProxySettle
		mv.exit.unused = mv.plan.Method == Stay && mv.verdict.Unseen == "" && (neverUsed || mv.verdict.Drained)
		mv.exit.wasSilent = time.Since(mv.verdict.LastUsed) > unusedSettle
		mv.Log.Info("took a pod out of its Services", "pod", mv.name, "labels", r.drop)
	}
	return nil
}

// takeBack returns the pod to its Services and balancers, and starts its stages again.
func (mv *move) takeBack(ctx context.Context, why string) error {
	mv.endClosing()
	if err := mv.restoreLabels(ctx); err != nil {
		return err
	}
	if err := mv.unmark(ctx); err != nil {
		return err
	}
	if mv.exit.begun || !mv.exit.leftServices.IsZero() {
		mv.Log.Info("put a pod back in its Services, as "+why, "pod", mv.name)
	}
	mv.Balancers.RestorePod(mv.target())
	mv.promised.Delete(mv.pod.UID)
	mv.wasReady = mv.wasReady || kube.IsReady(mv.pod)
	mv.facts.Unserved, mv.facts.WhyInServices, mv.facts.InServicesFix = nil, "", ""
	mv.exit, mv.sticky = exit{}, stickyWait{}
	mv.startOver()
	mv.Changed()
	return nil
}
