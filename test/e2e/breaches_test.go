//go:build lab

package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// breaches are the moments when a Ready pod was deleted or relabelled, and left its budget short.
// Only budgets with a whole number as minAvailable count.
type breaches struct {
	mu   sync.Mutex
	seen []breach
}

type breach struct {
	at   time.Time
	what string
}

func (b *breaches) add(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen = append(b.seen, breach{time.Now(), fmt.Sprintf(format, args...)})
}

func (b *breaches) take() (seen []breach) {
	b.mu.Lock()
	defer b.mu.Unlock()
	seen, b.seen = b.seen, nil
	return seen
}

func (s *stage) budgets() []policyv1.PodDisruptionBudget {
	s.t.Helper()
	list, err := s.Clientset.PolicyV1().PodDisruptionBudgets("default").List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	return list.Items
}

// watchBudgets counts for itself, as a budget's own status trails the pods.
func (s *stage) watchBudgets() *breaches {
	s.t.Helper()
	ctx, found := s.t.Context(), new(breaches)
	// Without a version, the server waits for its cache to catch up with etcd, and may give up.
	events, err := s.Clientset.CoreV1().Pods("default").Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		s.t.Fatal(err)
	}
	go func() {
		defer found.add("the watch of the pods ended")
		pods := map[types.UID]*corev1.Pod{}
		for event := range events.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				found.add("the watch of the pods failed: %v", event.Object)
				return
			}
			before := pods[pod.UID]
			pods[pod.UID] = pod
			if event.Type == watch.Deleted {
				delete(pods, pod.UID)
			}
			if before != nil && (pods[pod.UID] == nil || pod.DeletionTimestamp != nil || !labels.Equals(before.Labels, pod.Labels)) {
				s.judgeDisruption(ctx, found, before, pods)
			}
		}
	}()
	return found
}

func (s *stage) judgeDisruption(ctx context.Context, found *breaches, before *corev1.Pod, pods map[types.UID]*corev1.Pod) {
	budgets, err := s.Clientset.PolicyV1().PodDisruptionBudgets("default").List(ctx, metav1.ListOptions{})
	if err != nil {
		found.add("the budgets cannot be listed: %v", err)
		return
	}
	for _, budget := range budgets.Items {
		if budget.Spec.MinAvailable == nil || strings.HasPrefix(budget.Name, "nodeagent-") {
			continue
		}
		selector := labels.SelectorFromSet(budget.Spec.Selector.MatchLabels)
		counts := func(pod *corev1.Pod) bool {
			return pod != nil && pod.DeletionTimestamp == nil && kube.IsReady(pod) && selector.Matches(labels.Set(pod.Labels))
		}
		available := 0
		for _, pod := range pods {
			if counts(pod) {
				available++
			}
		}
		if counts(before) && !counts(pods[before.UID]) && available < budget.Spec.MinAvailable.IntValue() {
			found.add("%s left the budget %s with %d available", before.Name, budget.Name, available)
		}
	}
}
