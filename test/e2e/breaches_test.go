//go:build lab

package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// statusLag is how long a budget's status may trail its pods on a busy machine.
const statusLag = 5 * time.Second

// A breach is a disruption that a true count did not allow, or a status that allowed too much.
type breach struct {
	at time.Time
	// node is that of the disrupted pod, if there is one.
	node, what string
}

// budgetAudit counts for itself, as a budget's own status trails the pods and can be misled.
type budgetAudit struct {
	client     kubernetes.Interface
	isDraining func(node string) bool

	mu       sync.Mutex
	pods     map[types.UID]*countedPod
	breaches []breach
	// generous has since when each budget's status has allowed too much, and reported those that were told of.
	generous map[types.UID]time.Time
	reported map[types.UID]bool
}

// countedPod belongs to a budget by every label that it has ever had.
type countedPod struct {
	*corev1.Pod
	everLabels labels.Set
}

// isRelabelled leaves out the labels that only tie a pod to its ReplicaSet or to the agent.
func (p *countedPod) isRelabelled() bool {
	for key := range p.everLabels {
		tie := strings.HasSuffix(key, appsv1.DefaultDeploymentUniqueLabelKey) || strings.HasPrefix(key, "nodeagent/")
		if !tie && !metav1.HasLabel(p.ObjectMeta, key) {
			return true
		}
	}
	return false
}

func (p *countedPod) isTakenOut() bool {
	return p.isRelabelled() || metav1.HasAnnotation(p.ObjectMeta, notReadyMark) && !kube.IsReady(p.Pod)
}

func (p *countedPod) isHealthy() bool { return kube.IsReady(p.Pod) && !p.isRelabelled() }

func (s *stage) budgets() []policyv1.PodDisruptionBudget {
	s.t.Helper()
	list, err := s.Clientset.PolicyV1().PodDisruptionBudgets("").List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	return list.Items
}

// followPods calls see for each change to any pod, in order, until ctx ends. A pod that is gone has a deletionTimestamp.
func (s *stage) followPods(ctx context.Context, see func(pod *corev1.Pod, gone bool)) {
	s.t.Helper()
	// Without a version, the server waits for its cache to catch up with etcd, and may give up.
	events, err := s.Clientset.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: new(int64(24 * 3600))})
	if err != nil {
		s.t.Fatal(err)
	}
	done := make(chan struct{})
	s.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for event := range events.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				break
			}
			if event.Type == watch.Deleted && pod.DeletionTimestamp == nil {
				pod.DeletionTimestamp = new(metav1.Now())
			}
			see(pod, event.Type == watch.Deleted)
		}
		if ctx.Err() == nil {
			s.t.Error("the watch of the pods broke")
		}
	}()
}

func (s *stage) auditBudgets(ctx context.Context, isDraining func(node string) bool) *budgetAudit {
	s.t.Helper()
	a := &budgetAudit{
		client: s.Clientset, isDraining: isDraining,
		pods: map[types.UID]*countedPod{}, generous: map[types.UID]time.Time{}, reported: map[types.UID]bool{},
	}
	s.followPods(ctx, func(pod *corev1.Pod, gone bool) { a.see(ctx, pod, gone) })
	go every(ctx, 500*time.Millisecond, func() { a.judgeStatuses(ctx) })
	return a
}

func (a *budgetAudit) found() []breach {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.breaches)
}

// settle waits until each status that allows too much has caught up, or has become a breach.
func (a *budgetAudit) settle() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*statusLag)
	defer cancel()
	for a.judgeStatuses(ctx) && ctx.Err() == nil {
		time.Sleep(200 * time.Millisecond)
	}
}

func (a *budgetAudit) see(ctx context.Context, pod *corev1.Pod, gone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before, after := a.pods[pod.UID], &countedPod{pod, labels.Set{}}
	if before != nil {
		maps.Copy(after.everLabels, before.everLabels)
	}
	maps.Copy(after.everLabels, pod.Labels)
	a.pods[pod.UID] = after
	if before != nil {
		if act := a.disruption(before, after); act != "" {
			a.judgeDisruption(ctx, after, act)
		}
	}
	if gone {
		delete(a.pods, pod.UID)
	}
}

// disruption names what was done to a pod, if a budget had a say in it. Pods of a node that is not
// draining are stopped by the scenario or by their controller.
func (a *budgetAudit) disruption(before, after *countedPod) string {
	switch {
	case before.DeletionTimestamp != nil:
	case after.DeletionTimestamp != nil:
		if (before.isHealthy() || before.isTakenOut()) && a.isDraining(after.Spec.NodeName) {
			return "stopped"
		}
	case before.isHealthy() && after.isRelabelled():
		return "relabelled"
	case before.isHealthy() && after.isTakenOut():
		return "marked not Ready"
	}
	return ""
}

func (a *budgetAudit) judgeDisruption(ctx context.Context, pod *countedPod, act string) {
	for _, budget := range a.usersBudgets(ctx) {
		if !budgetCovers(&budget, pod) {
			continue
		}
		if healthy, needed := a.count(ctx, &budget); healthy < needed {
			a.breaches = append(a.breaches, breach{time.Now(), pod.Spec.NodeName, fmt.Sprintf("%s/%s was %s, which left the budget %s with %d healthy pods of the %d that it needs",
				pod.Namespace, pod.Name, act, budget.Name, healthy, needed)})
		}
	}
}

// judgeStatuses reports whether a status allows too much and may yet catch up.
func (a *budgetAudit) judgeStatuses(ctx context.Context) (undecided bool) {
	budgets := a.usersBudgets(ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, budget := range budgets {
		allowed, truly := int(budget.Status.DisruptionsAllowed), 0
		if allowed > 0 {
			healthy, needed := a.count(ctx, &budget)
			truly = max(healthy-needed, 0)
		}
		switch since, was := a.generous[budget.UID]; {
		case allowed <= truly || a.reported[budget.UID]:
			delete(a.generous, budget.UID)
		case !was:
			a.generous[budget.UID], undecided = time.Now(), true
		case time.Since(since) < statusLag:
			undecided = true
		default:
			a.reported[budget.UID] = true
			a.breaches = append(a.breaches, breach{at: since, what: fmt.Sprintf("the budget %s/%s went on allowing %d disruptions, where a true count allows %d",
				budget.Namespace, budget.Name, allowed, truly)})
		}
	}
	return undecided
}

// usersBudgets leaves out those by which the agent holds a pod.
func (a *budgetAudit) usersBudgets(ctx context.Context) []policyv1.PodDisruptionBudget {
	list, err := a.client.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil // the watch of the pods reports a server that has gone
	}
	return slices.DeleteFunc(list.Items, func(b policyv1.PodDisruptionBudget) bool { return strings.HasPrefix(b.Name, "nodeagent-") })
}

func budgetCovers(budget *policyv1.PodDisruptionBudget, pod *countedPod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && pod.Namespace == budget.Namespace && selector.Matches(pod.everLabels)
}

// count follows the disruption controller's rules, for pods as they were before any was detached or relabelled.
func (a *budgetAudit) count(ctx context.Context, budget *policyv1.PodDisruptionBudget) (healthy, needed int) {
	var members []*countedPod
	for _, pod := range a.pods {
		if budgetCovers(budget, pod) {
			if members = append(members, pod); pod.isHealthy() {
				healthy++
			}
		}
	}
	if least := budget.Spec.MinAvailable; least != nil && least.Type == intstr.Int {
		return healthy, least.IntValue()
	}
	scales, expected := map[types.UID]int{}, 0
	for _, pod := range members {
		workload, replicas := a.scaleOf(ctx, pod)
		scales[workload] = replicas
	}
	for _, replicas := range scales {
		expected += replicas
	}
	// The API server has checked both values.
	if budget.Spec.MaxUnavailable != nil {
		down, _ := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MaxUnavailable, expected, true)
		return healthy, max(expected-down, 0)
	}
	needed, _ = intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, expected, true)
	return healthy, needed
}

// scaleOf returns a pod's workload and how many replicas that wants. A pod of any other owner stands for itself.
func (a *budgetAudit) scaleOf(ctx context.Context, pod *countedPod) (workload types.UID, replicas int) {
	apps, cached := a.client.AppsV1(), metav1.GetOptions{ResourceVersion: "0"}
	for _, owner := range pod.OwnerReferences {
		switch owner.Kind {
		case "StatefulSet":
			if set, err := apps.StatefulSets(pod.Namespace).Get(ctx, owner.Name, cached); err == nil {
				return set.UID, int(*set.Spec.Replicas)
			}
		case "ReplicaSet":
			set, err := apps.ReplicaSets(pod.Namespace).Get(ctx, owner.Name, cached)
			if err != nil {
				continue
			}
			if parent := metav1.GetControllerOf(set); parent != nil && parent.Kind == "Deployment" {
				if deployment, err := apps.Deployments(pod.Namespace).Get(ctx, parent.Name, cached); err == nil {
					return deployment.UID, int(*deployment.Spec.Replicas)
				}
			}
			return set.UID, int(*set.Spec.Replicas)
		}
	}
	return pod.UID, min(len(pod.OwnerReferences), 1)
}
