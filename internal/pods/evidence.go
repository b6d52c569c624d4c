package pods

import (
	"cmp"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// Ledger returns an entry for every pod that is or was on the node. It does not block.
func (m *Mover) Ledger(deadlines step.Deadlines) []ledger.Entry {
	view := m.lastView()
	entries := slices.Concat(view.stopped, view.running)
	pods, err := m.Pods.Items()
	services, servicesErr := m.Services()
	if err = errors.Join(err, servicesErr); err != nil {
		unseen := ledger.Traffic{Unseen: "they could not be listed: " + err.Error(), UnseenFix: "see that the node can reach the API server"}
		return append(entries, ledger.Pod{Name: "the node's pods", Traffic: unseen}.Entry())
	}
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		if slices.ContainsFunc(entries, func(e ledger.Entry) bool { return e.Name == name }) {
			continue
		}
		facts := ledger.Pod{Name: name, Undisturbed: !deadlines.Forced || !kube.IsReady(pod), Traffic: ledger.Traffic{Quiet: true}}
		facts.InServices = namesOf(reachedThrough(services.Selecting(pod.Namespace, pod.Labels)))
		facts.WhyInServices, facts.InServicesFix = "the drain did not get to it", "see what the step pods waited for"
		if !m.Settings.Move {
			facts.WhyInServices, facts.InServicesFix = "the setting pods.move is off", "turn that on, or empty the node first"
		}
		entry := facts.Entry()
		entry.Workload, entry.WasNotReady = kube.WorkloadOf(pod), !kube.IsReady(pod)
		entries = append(entries, entry)
	}
	return entries
}

// Stopped returns the entries of the pods that have stopped, or will stop with the machine.
// A restarted agent could not work them out again.
func (m *Mover) Stopped() []ledger.Entry { return m.lastView().stopped }

func reachedThrough(services []*kubeproxy.Service) []*kubeproxy.Service {
	return only(services, func(s *kubeproxy.Service) bool { return !needsNoSuccessor(s) && !isForPeers(s) })
}

func (mv *move) entry() ledger.Entry {
	entry := mv.evidence().Entry()
	entry.Workload, entry.WasNotReady = mv.workloadName, mv.wasBroken
	if mv.isEvicted() {
		entry.Seconds = mv.evictedAt.Sub(mv.deadlines.Start).Round(100 * time.Millisecond).Seconds()
	}
	return entry
}

const hookFix = "give it the agent's preStop hook"

// evidence is what is known of the pod, if the drain ended now.
func (mv *move) evidence() ledger.Pod {
	facts, forced := mv.facts, mv.deadlines.Forced
	facts.Name = mv.name
	if stuck := mv.plan.Method == Stay && mv.plan.Fix != "" && !mv.isStopping(); stuck && (!forced || mv.plan.Pinned == "") {
		facts.NotMoved, facts.NotMovedFix = mv.plan.Why, mv.plan.Fix
	}
	if facts.Undisturbed = facts.Undisturbed || !mv.isStopping() && !forced; facts.Undisturbed {
		return facts
	}
	if mv.isProtected() && mv.pod.Status.Phase != corev1.PodSucceeded {
		facts.Protected = mv.plan.protection.String()
	}

	keptBy, byOthers := mv.exit.keptBy, !mv.terminatingAt.IsZero()
	turnedAway := !mv.entrance().RemovedAt.IsZero()
	switch {
	case !mv.wasReady:
		keptBy = nil
	case !mv.exit.leftServices.IsZero():
	case byOthers && hasPreStop(mv.pod) && !mv.verdict.QuietSince.IsZero():
		keptBy = nil // it left by terminating, and its hook held it until its traffic had gone
	case byOthers:
		keptBy, facts.WhyInServices, facts.InServicesFix = mv.services, mv.stoppedBy(), hookFix
	default:
		keptBy = mv.services
		facts.WhyInServices = cmp.Or(facts.WhyInServices, "time ran out while it waited for "+cmp.Or(mv.waiting, "the step to start"))
		facts.InServicesFix = cmp.Or(facts.InServicesFix, "give the drain more time, with the Node's annotation nodeagent/timeout")
	}
	facts.InServices = slices.DeleteFunc(namesOf(reachedThrough(keptBy)), func(name string) bool { return slices.Contains(facts.Unserved, name) })
	if mv.plan.Method == Stay {
		facts.Overrode = cmp.Or(facts.Overrode, onlyIf(mv.wasReady, mv.disruption.refusedBy))
	}
	if mv.plan.reason == keepsData && (mv.isStopping() || mv.KubeletStopsPods()) {
		facts.Data = localData(mv.pod).String()
	}

	if facts.Traffic = mv.verdict.Traffic(); !turnedAway || byOthers && (!mv.wasReady || len(reachedThrough(mv.services)) == 0) {
		facts.Quiet = true // nothing was known to send to it, or InServices reports what did
		facts.Dialled = len(mv.services) == 0 && mv.verdict.Busy
		if !mv.hasOwnTraffic() {
			facts.Traffic, facts.Dialled = ledger.Traffic{Quiet: true}, false
		}
	}
	if mv.plan.Method == Stay && byOthers && mv.KubeletStopsPods() && mv.hadNodeTraffic() {
		facts.Quiet = false // its clients were refused from then on, which looks like silence
	}
	if mv.isEvicted() || byOthers {
		facts.Cut = max(facts.Cut-mv.verdict.Spare, 0)
	}
	// Connections that were silent for a whole stream grace are between uses, so closing them cuts nothing.
	if mv.isEvicted() && mv.verdict.Ongoing == 0 && !mv.verdict.LastUsed.IsZero() && mv.evictedAt.Sub(mv.verdict.LastUsed) > mv.Settings.StreamGrace+traffic.KubeProxySettle/2 {
		facts.Cut = mv.verdict.Reset
	}
	if mv.poolClosed != nil {
		facts.Reset, _ = mv.poolClosed()
	}
	if reach := mv.Balancers.Reach(mv.target()); reach.Unseen != "" && mv.wasReady && len(mv.services) > 0 {
		facts.Unseen, facts.UnseenFix = reach.Unseen, "see what the log says of the balancers"
	}
	return facts
}

// hadNodeTraffic reports whether clients have used a port of the node that leads only to this pod.
func (mv *move) hadNodeTraffic() bool {
	return mv.wasReady && !mv.pod.Spec.HostNetwork && slices.ContainsFunc(mv.Entrances.LeadingTo(mv.pod, nil, mv.removals), func(entrance traffic.Entrance) bool {
		return !mv.Traffic.Judge(entrance).LastUsed.IsZero()
	})
}

// hasOwnTraffic is false where the ledger reports the pod's traffic under the node's entrances or its Services.
func (mv *move) hasOwnTraffic() bool {
	if mv.plan.Method != Stay {
		return len(mv.services) > 0 || !mv.pod.Spec.HostNetwork
	}
	return len(mv.services) == 0 && !mv.pod.Spec.HostNetwork && !kubeproxy.DeclaresHostPort(mv.pod)
}

func onlyIf(applies bool, text string) string {
	if applies {
		return text
	}
	return ""
}

func hasPreStop(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil })
}

// watchStop gathers the evidence on a pod that somebody else stops, or that ends by itself.
func (mv *move) watchStop() {
	if verdict, held := mv.HookVerdict(mv.pod); held && verdict.Read && mv.isEvicted() && mv.leavesByHook() {
		if mv.verdict = verdict; !verdict.QuietSince.IsZero() {
			mv.exit.leftServices, mv.exit.keptBy = mv.evictedAt, nil
		}
	}
	if mv.isEvicted() || mv.facts.Undisturbed {
		return
	}
	if mv.terminatingAt.IsZero() {
		mv.terminatingAt = time.Now()
		byItself := mv.pod.DeletionTimestamp == nil && !mv.gone && !mv.KubeletStopsPods()
		mv.facts.Undisturbed = byItself && (mv.pod.Status.Phase == corev1.PodSucceeded || !mv.wasReady || len(mv.services) == 0)
	}
	if verdict, held := mv.HookVerdict(mv.pod); held {
		if verdict.Read || mv.exit.leftServices.IsZero() {
			mv.verdict = verdict
		}
	} else if !mv.gone && !kube.IsFinished(mv.pod) && hasPreStop(mv.pod) { // after the containers have gone, silence proves nothing
		mv.verdict = mv.Traffic.Judge(mv.entrance())
	}
}

func (mv *move) stoppedBy() string {
	if mv.KubeletStopsPods() {
		return "kubelet's graceful shutdown stopped it"
	}
	return "somebody else stopped it"
}
