package pods

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// NotReadyMark is on a pod that the agent has made not Ready. Its value is when that was last renewed.
	NotReadyMark = "nodeagent/not-ready"
	// ReadinessPolicy names the ValidatingAdmissionPolicy, and its binding, that keeps kubelet from undoing it.
	ReadinessPolicy = "nodeagent-readiness"
	// renewEvery is well inside the two minutes after which that policy lets a mark lapse.
	renewEvery = 30 * time.Second
)

func isMarkedNotReady(pod *corev1.Pod) bool {
	_, marked := pod.Annotations[NotReadyMark]
	return marked
}

// readinessPatch changes the mark and the condition in one write, so that neither is seen without the other.
func readinessPatch(pod *corev1.Pod, mark *string, ready corev1.ConditionStatus) json.RawMessage {
	// A null removes the field in a strategic merge patch.
	type condition struct {
		Type    corev1.PodConditionType `json:"type"`
		Status  corev1.ConditionStatus  `json:"status"`
		Since   metav1.Time             `json:"lastTransitionTime"`
		Reason  *string                 `json:"reason"`
		Message *string                 `json:"message"`
	}
	var patch struct {
		Metadata kube.MetadataPatch `json:"metadata"`
		Status   struct {
			Conditions []condition `json:"conditions,omitempty"`
		} `json:"status"`
	}
	patch.Metadata = kube.MetadataPatch{ResourceVersion: pod.ResourceVersion, Annotations: map[string]*string{NotReadyMark: mark}}
	if ready != "" {
		c := condition{Type: corev1.PodReady, Status: ready, Since: metav1.Now()}
		if mark != nil {
			c.Reason, c.Message = new("NodeLeaving"), new("nodeagent has taken the pod out of its Services, as its node is leaving")
		}
		patch.Status.Conditions = []condition{c}
	}
	encoded, _ := json.Marshal(patch) // strings and the present time always encode
	return encoded
}

func markOfNow() *string { return new(time.Now().UTC().Format(time.RFC3339)) }

// markNotReady takes the pod out of its Services, and out of its budgets' count, with every label in place.
func (mv *move) markNotReady(ctx context.Context) error {
	return mv.write(ctx, func(pod *corev1.Pod) (*corev1.Pod, error) {
		return mv.Client.Pods.PatchStatus(ctx, pod.Namespace, pod.Name, readinessPatch(pod, markOfNow(), corev1.ConditionFalse))
	})
}

// unmark also makes the pod Ready, which kubelet would take 10 s to do, but only if this run of the
// agent marked it: after a boot the pod's status may be out of date.
func (mv *move) unmark(ctx context.Context) error {
	return mv.write(ctx, func(pod *corev1.Pod) (*corev1.Pod, error) {
		if !isMarkedNotReady(pod) || pod.DeletionTimestamp != nil {
			return pod, nil
		}
		var ready corev1.ConditionStatus
		if mv.exit.markedHere && passesItsProbes(pod) {
			ready = corev1.ConditionTrue
		}
		return mv.Client.Pods.PatchStatus(ctx, pod.Namespace, pod.Name, readinessPatch(pod, nil, ready))
	})
}

// passesItsProbes is how kubelet works out Ready.
func passesItsProbes(pod *corev1.Pod) bool {
	isTrue := func(kind corev1.PodConditionType) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
	}
	return isTrue(corev1.ContainersReady) &&
		!slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return !isTrue(gate.ConditionType) })
}

// KeepMarks renews the marks on the node's pods for as long as the Mover lives. A machine can stay
// on for minutes after its drain.
func (m *Mover) KeepMarks() {
	m.renewing.Do(func() {
		go func() {
			for step.Pause(m.ctx, nil, renewEvery) {
				pods, _ := m.Pods.Items()
				for _, pod := range pods {
					if isMarkedNotReady(pod) && pod.DeletionTimestamp == nil && !kube.IsFinished(pod) {
						// The next round makes up for one that fails.
						_, _ = m.Client.Pods.PatchStatus(m.ctx, pod.Namespace, pod.Name, readinessPatch(pod, markOfNow(), corev1.ConditionFalse))
					}
				}
			}
		}()
	})
}

// HasReadinessPolicy reports whether a mark would last.
func HasReadinessPolicy(ctx context.Context, client *kube.Client) (bool, error) {
	_, err := client.AdmissionPolicies.Get(ctx, "", ReadinessPolicy)
	if err == nil {
		_, err = client.AdmissionBindings.Get(ctx, "", ReadinessPolicy)
	}
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("look for the admission policy %s: %w", ReadinessPolicy, err)
	}
	return err == nil, nil
}
