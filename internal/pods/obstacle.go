package pods

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// obstaclePatience covers one scan of a cluster autoscaler, which may add a node for the pod.
	obstaclePatience = 15 * time.Second
	// quotaPatience is short because a budget does not expect a detached pod until its replacement exists.
	quotaPatience = 2 * time.Second
	// freedRoomPatience covers a ReplicaSet's back-off, once an eviction may have made room.
	freedRoomPatience = 45 * time.Second
)

// obstacle is why a pod gets no replacement on another node. why completes "as ...".
type obstacle struct {
	kind obstacleKind
	why  string
	// unplaced is the replacement that finds no node.
	unplaced *corev1.Pod
}

type obstacleKind int

const (
	noObstacle obstacleKind = iota
	notReadyInTime
	notScheduled
	notCreated
	landsHere
	waitsAsStandby
)

// lastingObstacle says why waiting for a replacement is pointless, once that is certain.
// Pods then go one at a time, as the room that one leaves may be what the next replacement needs.
func (mv *move) lastingObstacle(p pass) obstacle {
	w := mv.workload
	wait, o, patience := &w.replacement, mv.obstacle(), obstaclePatience
	if o.kind == noObstacle || wait.obstacleSince.IsZero() || wait.fallback != nil && wait.fallback.phase != done {
		wait.obstacleSince = time.Now()
	}
	switch {
	case o.kind == landsHere || o.kind == waitsAsStandby:
		return o
	case o.kind == notCreated && wait.fallback != nil:
		patience = freedRoomPatience
	case o.kind == notCreated:
		patience = quotaPatience
	}
	if o.kind == noObstacle || !step.Passed(wait.obstacleSince.Add(patience)) {
		return obstacle{}
	}
	if o.unplaced != nil {
		if wait.scaleUp = wait.scaleUp || p.deadlines.Replaced || w.triggeredScaleUp(p, o.unplaced); wait.scaleUp {
			return obstacle{}
		}
	}
	return o
}

// obstacle is zero while any replacement is starting on another node.
func (mv *move) obstacle() (o obstacle) {
	w := mv.workload
	pods, _ := w.siblings.Items()
	starting := false
	for _, pod := range pods {
		message, unschedulable := whyUnschedulable(pod)
		switch {
		case pod.DeletionTimestamp != nil || kube.IsFinished(pod):
		case pod.Spec.NodeName == w.Node:
			if !isDetached(pod) && !w.undoing && whyStays(pod, w.deadlines) == comesBack {
				return obstacle{kind: landsHere}
			}
		case kube.IsReady(pod):
		case unschedulable:
			o = obstacle{notScheduled, "the replacement cannot be scheduled: " + message, pod}
		case w.hasStandbys(pods) && isStandby(pod, mv.standbyPatience()):
			o = cmp.Or(o, obstacle{kind: waitsAsStandby, why: "the other pods are standbys, which become Ready only when it has gone"})
		default:
			starting = true
		}
	}
	if message := w.creationFailure(); message != "" && o.kind != notScheduled {
		o = obstacle{kind: notCreated, why: "the replacement cannot be created: " + message}
	}
	if starting {
		return obstacle{}
	}
	return o
}

func (w *workload) creationFailure() string {
	if w.deployment != nil {
		for _, c := range w.deployment.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				return c.Message
			}
		}
		return ""
	}
	for _, c := range w.replicaSet.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			return c.Message
		}
	}
	return ""
}

// triggeredScaleUp looks for the Events of cluster-autoscaler and Karpenter.
func (w *workload) triggeredScaleUp(p pass, pod *corev1.Pod) bool {
	events, _ := w.Client.Events.List(p, kube.Query{Namespace: pod.Namespace, Fields: "involvedObject.uid=" + string(pod.UID)})
	return slices.ContainsFunc(events, func(event *corev1.Event) bool {
		return event.Reason == "TriggeredScaleUp" || event.Reason == "Nominated"
	})
}

func whyUnschedulable(pod *corev1.Pod) (message string, unschedulable bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message, pod.Status.NominatedNodeName == ""
		}
	}
	return "", false
}
