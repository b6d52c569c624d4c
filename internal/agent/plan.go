package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/notice"
	"github.com/nodeagent/nodeagent/internal/report"
)

// plan says what a requested drain would do, and changes nothing.
func (a *agent) plan(ctx context.Context) (report.Plan, error) {
	plan := report.Plan{Node: a.Node, Made: time.Now(), Skipped: a.exempt(), TimeoutSeconds: int(a.timeout(notice.Request).Seconds())}
	err := a.Client.Pods.Each(ctx, kube.PodsOn(a.Node), func(pod *corev1.Pod) bool {
		planned := report.PlannedPod{Namespace: pod.Namespace, Name: pod.Name, Method: report.MethodStay, Finished: kube.IsFinished(pod)}
		planned.EmptyDir = slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
		if owner := metav1.GetControllerOf(pod); owner != nil {
			planned.Controller = owner.Kind
		}
		if !planned.Finished && !slices.Contains([]string{"", "DaemonSet", "Node"}, planned.Controller) {
			planned.Method, planned.Order = report.MethodEvict, 1
		}
		plan.Pods = append(plan.Pods, planned)
		return true
	})
	if err != nil {
		return report.Plan{}, fmt.Errorf("list the node's pods: %w", err)
	}
	return plan, nil
}
