package pods

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/step"
)

const (
	// obstaclePatience covers one scan of a cluster autoscaler, which may add a node for the pod.
	obstaclePatience = 15 * time.Second
	// freedRoomPatience covers a ReplicaSet's back-off, once an eviction may have made room.
	freedRoomPatience = 45 * time.Second
)

// replacementWait is what a Deployment's pods share while they wait for their replacements.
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
}

// replace detaches the pod and waits until another stands in for it.
func (mv *move) replace(p pass) (string, error) {
	if mv.plan.Method != ReplaceFirst {
		return "", nil
	}
	if err := mv.workload.countCapacity(); err != nil {
		return "the list of its Deployment's pods", nil //nolint:nilerr // the watch tries again by itself
	}
	outOfTime := p.budget.Forced && step.Passed(mv.replaceBy(p))
	if !isDetached(mv.pod) {
		if !mv.takeSlot() && !outOfTime {
			return fmt.Sprintf("its turn, as %d replacements start at a time", mv.Settings.MaxReplacements), nil
		}
		if err := mv.detach(p); isRefusal(err) {
			mv.freeSlot()
			mv.plan = Plan{Method: Evict, Why: "detaching it was refused: " + err.Error()}
			return "", nil
		} else if err != nil {
			return "", err
		}
		mv.Log.Info("started a replacement", "pod", mv.name)
	}

	mv.workload.reload(p)
	if waiting := mv.awaitReplacement(); waiting != "" {
		why := mv.workload.lastingObstacle(p)
		if why == "" && outOfTime {
			why = "time ran out waiting for " + waiting
		}
		if why == "" {
			return waiting, nil
		}
		mv.unreplaced, mv.workload.replacement.fallback = why, mv
		mv.Notes.Add(fmt.Sprintf("%s goes without a replacement, as %s", mv.name, why))
	}
	mv.released = true
	mv.freeSlot()
	return "", nil
}

// replaceBy leaves the pod time to leave its balancers and stop.
func (mv *move) replaceBy(p pass) time.Time {
	by := mv.stopBy(p).Add(-mv.settle() - 5*time.Second)
	if by.Before(p.budget.PeerBy()) || len(mv.NodeGates(mv.pod, mv.services)) > 0 {
		return p.budget.PeerBy()
	}
	return by
}

func (w *workload) countCapacity() error {
	elsewhere, err := w.readyElsewhere()
	if err == nil && !w.replacement.counted {
		w.replacement.capacity, w.replacement.counted = len(elsewhere)+w.servingHere(), true
	}
	return err
}

func (w *workload) servingHere() int {
	serving := 0
	for _, mv := range w.moves {
		if !mv.released && !mv.gone && (kube.IsReady(mv.pod) || isDetached(mv.pod)) {
			serving++
		}
	}
	return serving
}

// needElsewhere is how many pods must be Ready on other nodes for this one to go. Pods are counted
// and not paired, so that it also holds in a rollout, under an autoscaler, and after a restart.
func (mv *move) needElsewhere() int {
	w := mv.workload
	return min(w.replacement.capacity, w.replicas()) - (w.servingHere() - 1)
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

// lastingObstacle says why waiting for a replacement is pointless, once that is certain.
// Pods then go one at a time, as the room that one leaves may be what the next replacement needs.
func (w *workload) lastingObstacle(p pass) string {
	wait, patience := &w.replacement, obstaclePatience
	why, unplaced := w.obstacle()
	if why == "" || wait.obstacleSince.IsZero() || wait.fallback != nil && !wait.fallback.done {
		wait.obstacleSince = time.Now()
	}
	if wait.fallback != nil && unplaced == nil {
		patience = freedRoomPatience
	}
	if why == "" || !step.Passed(wait.obstacleSince.Add(patience)) {
		return ""
	}
	if unplaced != nil {
		if wait.scaleUp = wait.scaleUp || p.budget.Replaced || w.triggeredScaleUp(p, unplaced); wait.scaleUp {
			return ""
		}
	}
	return why
}

// obstacle says why no replacement is starting, and returns the one that finds no node, if any.
func (w *workload) obstacle() (why string, unplaced *corev1.Pod) {
	pods, _ := w.siblings.Items()
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Spec.NodeName == w.Node || kube.IsReady(pod) || kube.IsFinished(pod) {
			continue
		}
		i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
		if i < 0 || pod.Status.NominatedNodeName != "" {
			return "", nil
		}
		why, unplaced = "the replacement cannot be scheduled: "+pod.Status.Conditions[i].Message, pod
	}
	for _, condition := range w.deployment.Status.Conditions {
		if why == "" && condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			why = "the replacement cannot be created: " + condition.Message
		}
	}
	return why, unplaced
}

// triggeredScaleUp looks for the Events of cluster-autoscaler and Karpenter.
func (w *workload) triggeredScaleUp(p pass, pod *corev1.Pod) bool {
	events, _ := w.Client.Events.List(p, kube.Query{Namespace: pod.Namespace, Fields: "involvedObject.uid=" + string(pod.UID)})
	return slices.ContainsFunc(events, func(event *corev1.Event) bool {
		return event.Reason == "TriggeredScaleUp" || event.Reason == "Nominated"
	})
}

func (mv *move) takeSlot() bool {
	if !mv.holdsSlot {
		if mv.holdsSlot = int(mv.replacing.Add(1)) <= mv.Settings.MaxReplacements; !mv.holdsSlot {
			mv.replacing.Add(-1)
		}
	}
	return mv.holdsSlot
}

func (mv *move) freeSlot() {
	if mv.holdsSlot {
		mv.holdsSlot = false
		mv.replacing.Add(-1)
		mv.Changed()
	}
}
