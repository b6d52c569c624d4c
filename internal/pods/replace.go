package pods

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// replacementWait is what a ReplicaSet's pods share while they wait for their replacements.
type replacementWait struct {
	// capacity is how many pods were Ready at the start. It is to be kept.
	capacity int
	counted  bool
	// obstacleSince is when the replacements were first seen unable to start.
	obstacleSince time.Time
	// fallback is the last pod that went without a replacement.
	fallback *move
	// scaleUp means that an autoscaler is adding a node for a replacement.
	scaleUp bool
	// lost means that a replacement was Ready, and failed.
	lost bool
}

// replace detaches the pod and waits until another stands in for it on another node.
func (mv *move) replace(p pass) (string, error) {
	if mv.plan.Method != ReplaceFirst {
		return "", nil
	}
	w := mv.workload
	if err := w.countCapacity(); err != nil {
		return "the list of its workload's pods", nil //nolint:nilerr // the watch tries again by itself
	}
	if mv.released {
		return "", nil
	}
	if !isDetached(mv.pod) {
		if waiting, err := mv.startReplacement(p); waiting != "" || err != nil || mv.plan.Method != ReplaceFirst {
			return waiting, err
		}
	}
	w.reload(p)
	if waiting := mv.awaitReplacement(); waiting != "" {
		o := mv.lastingObstacle(p)
		// Taking the last pod out early would spare no client, so it serves until it must stop.
		if o.kind == noObstacle && p.deadlines.Forced && step.Passed(mv.replaceBy(p)) && !mv.isLast() {
			o = obstacle{kind: notReadyInTime, why: "time ran out waiting for " + waiting}
		}
		if o.kind == noObstacle || o.kind != landsHere && (p.deadlines.Tentative || w.replacement.lost && mv.isLast()) {
			return waiting, nil
		}
		if waiting, err := mv.goWithout(p, o); waiting != "" || err != nil {
			return waiting, err
		}
	}
	mv.released, mv.needed = true, mv.needElsewhere()
	mv.freeSlot()
	return "", nil
}

// goWithout gives up on a replacement.
func (mv *move) goWithout(p pass, o obstacle) (waiting string, err error) {
	// A budget whose pods are all detached refuses every eviction. And a replacement on this node
	// is deleted by its ReplicaSet, before it is Ready, once the pod is back.
	if o.kind == notCreated || o.kind == landsHere {
		if err := mv.reattach(p); err != nil {
			return "", err
		}
		mv.plan.Method, mv.plan.Why = Evict, o.why
	}
	if o.kind == landsHere {
		return mv.stay(replacementLandsHere, ""), nil
	}
	mv.unreplaced, mv.workload.replacement.fallback = o, mv
	mv.Notes.Add(fmt.Sprintf("%s goes without a replacement, as %s", mv.name, o.why))
	return "", nil
}

// lostReplacement counts a detached pod elsewhere too: it serves until its own replacement does.
func (mv *move) lostReplacement(p pass) bool {
	if !mv.isReplaced() {
		return false
	}
	w := mv.workload
	pods, err := w.siblings.Items()
	serving := len(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == w.Node || !kube.IsReady(pod) }))
	if serving >= max(mv.needed, 1) || err != nil {
		return false
	}
	w.reload(p)
	if serving == 0 && w.servingHere(mv) == 0 {
		return w.replicas() > 0
	}
	return serving < min(mv.needed, w.replicas()) && (!p.deadlines.Forced || !step.Passed(mv.replaceBy(p)))
}

func (mv *move) startReplacement(p pass) (string, error) {
	// Replacements that never get Ready must not cost the pods behind them all of their time.
	queueUntil := p.deadlines.Start.Add(mv.replaceBy(p).Sub(p.deadlines.Start) / 2)
	if !mv.takeSlot(mv.Settings.MaxReplacements) && (!p.deadlines.Forced || !step.Passed(queueUntil)) {
		return fmt.Sprintf("its turn, as %d replacements start at a time", mv.Settings.MaxReplacements), nil
	}
	switch err := mv.detach(p); {
	case isRefusal(err):
		mv.freeSlot()
		mv.plan.Method, mv.plan.Why = Evict, "detaching it was refused: "+err.Error()
	case err != nil:
		return "", err
	default:
		mv.Log.Info("started a replacement", "pod", mv.name)
	}
	return "", nil
}

// replaceBy leaves the pod time to leave its balancers and stop.
func (mv *move) replaceBy(p pass) time.Time {
	stopBy, peerBy, toLeave := mv.stopBy(p), p.deadlines.PeerBy(), mv.settle()+5*time.Second
	if by := stopBy.Add(-toLeave); by.After(peerBy) && len(mv.Entrances.LeadingTo(mv.pod, mv.services, mv.removals)) == 0 {
		return by
	}
	// In a long drain, a long grace period begins before the wait for peers ends.
	if latest := stopBy.Add(-min(toLeave, stopBy.Sub(p.deadlines.Start)/4)); latest.Before(peerBy) {
		return latest
	}
	return peerBy
}

func (mv *move) isReplaced() bool {
	return mv.plan.Method == ReplaceFirst && mv.released && mv.unreplaced.kind == noObstacle
}

// isLast reports whether the workload would have no pod to serve with if this one went.
func (mv *move) isLast() bool {
	w := mv.workload
	elsewhere, err := w.readyElsewhere()
	return err == nil && len(elsewhere) == 0 && w.servingHere(mv) == 0 && w.replicas() > 0
}

func (w *workload) countCapacity() error {
	elsewhere, err := w.readyElsewhere()
	if err == nil && !w.replacement.counted {
		all, _ := w.siblings.Items()
		w.hasStandbys(all)
		w.replacement.capacity, w.replacement.counted = len(elsewhere)+w.servingHere(nil), true
	}
	return err
}

func (w *workload) servingHere(except *move) int {
	serving := 0
	for _, mv := range w.moves {
		if mv != except && !mv.released && !mv.gone && (kube.IsReady(mv.pod) || isDetached(mv.pod)) {
			serving++
		}
	}
	return serving
}

// needElsewhere is how many pods must be Ready on other nodes for this one to go. Pods are counted
// and not paired, so that it also holds in a rollout, under an autoscaler, and after a restart.
func (mv *move) needElsewhere() int {
	w := mv.workload
	return min(w.replacement.capacity, w.replicas()) - w.servingHere(mv)
}

func (mv *move) awaitReplacement() (waiting string) {
	elsewhere, err := mv.workload.readyElsewhere()
	need := mv.needElsewhere()
	if err != nil || len(elsewhere) < need {
		return "its replacement to be Ready"
	}
	if mv.Balancers.Reach(mv.target()).Searching {
		return "the balancers to be found"
	}
	others := make([]lbderegister.Pod, len(elsewhere))
	for i, pod := range elsewhere {
		others[i] = targetOf(pod)
	}
	if group := mv.Balancers.AwaitHealthy(mv.target(), others, need); group != "" {
		return "its replacement to be healthy in " + group
	}
	return ""
}
