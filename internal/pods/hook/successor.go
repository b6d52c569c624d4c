package hook

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// creationPatience is how long a controller may take to create a replacement. A pod with no traffic gives it less.
func (w *wait) creationPatience() time.Duration {
	if w.used {
		return 10 * time.Second
	}
	return unusedSettle
}

// findPeers leaves them out if they cannot be listed, which only makes the wait longer.
func (w *wait) findPeers(ctx context.Context) {
	owner := metav1.GetControllerOf(w.pod)
	if owner == nil || owner.Kind != "StatefulSet" {
		return
	}
	query := kube.Query{Namespace: w.pod.Namespace, Labels: labels.Set(kubeproxy.SiblingLabels(w.pod)).String(), Cached: true}
	_ = w.EachPod(ctx, query, func(peer *corev1.Pod) bool {
		if other := metav1.GetControllerOf(peer); other != nil && other.UID == owner.UID && !peer.Spec.HostNetwork {
			w.peers = append(w.peers, kube.PodAddrs(peer)...)
		}
		return true
	})
}

// checkServices sets removedAt. kube-proxy sends to a terminating pod for as long as its Service has
// no Ready one, so until then the pod has not been removed, however silent it is.
func (w *wait) checkServices(ctx context.Context) {
	since, err := w.relievedSince(ctx)
	switch {
	case err == nil && (since.IsZero() || since.After(w.removedAt)):
		w.removedAt = since
	case err != nil && w.removedAt.IsZero() && step.Passed(w.began.Add(w.Settings.Settle)):
		w.Log.Warn("judging a pod by its traffic alone, as its Services cannot be read", "pod", w.pod.Namespace+"/"+w.pod.Name, "cause", err)
		w.removedAt = time.Now()
	}
}

// relievedSince returns when the last of the pod's Services could do without it, or zero if one cannot.
func (w *wait) relievedSince(ctx context.Context) (time.Time, error) {
	if !w.hasServices {
		all, err := w.Services(ctx, w.pod.Namespace)
		if err != nil {
			return time.Time{}, err
		}
		w.services, w.hasServices = all.Selecting(w.pod.Namespace, w.pod.Labels), true
	}
	if !isServing(w.pod) {
		return w.began, nil
	}
	since, abandoned := w.began, 0
	w.lastOfAll = false
	for _, service := range w.services {
		ready, coming, err := w.successor(ctx, service)
		switch {
		case err != nil:
			return time.Time{}, err
		case ready.IsZero() && (coming || !step.Passed(w.began.Add(w.creationPatience()))):
			return time.Time{}, nil
		case ready.IsZero():
			abandoned++
		case ready.After(since):
			since = ready
		}
	}
	w.lastOfAll = abandoned > 0 && abandoned == len(w.services)
	if now := time.Now(); since.After(now) {
		since = now
	}
	return since, nil
}

// successor returns since when the Service has had a Ready pod, and whether it has one that is not
// Ready yet. It reads only as many pods as it takes to answer.
func (w *wait) successor(ctx context.Context, service *kubeproxy.Service) (ready time.Time, coming bool, err error) {
	query := kube.Query{Namespace: service.Namespace, Labels: labels.Set(service.Selector).String(), Few: true}
	err = w.EachPod(ctx, query, func(pod *corev1.Pod) bool {
		since, isReady := kube.ReadySince(pod)
		if !isReady {
			coming = coming || pod.DeletionTimestamp == nil && !kube.IsFinished(pod)
			return true
		}
		if since.Before(w.began) {
			since = w.began
		}
		if ready.IsZero() || since.Before(ready) {
			ready = since
		}
		return ready.After(w.began)
	})
	return ready, coming, err
}

// isServing is readiness as kube-proxy sees it in a terminating pod.
func isServing(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
