package pods

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/step"
)

const (
	// obstaclePatience covers one scan of a cluster autoscaler, which may add a node for the pod.
	obstaclePatience = 15 * time.Second
	// freedRoomPatience covers a ReplicaSet's back-off, once an eviction may have made room.
	freedRoomPatience = 45 * time.Second
)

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
		message, unschedulable := whyUnschedulable(pod)
		if !unschedulable {
			return "", nil
		}
		why, unplaced = "the replacement cannot be scheduled: "+message, pod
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

func whyUnschedulable(pod *corev1.Pod) (message string, unschedulable bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message, pod.Status.NominatedNodeName == ""
		}
	}
	return "", false
}
