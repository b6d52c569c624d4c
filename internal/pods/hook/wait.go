package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// wait is one pod's wait for its traffic to go.
type wait struct {
	*Hooks
	pod    *corev1.Pod
	began  time.Time
	limits traffic.PodWait
	reader *reader

	services    []*kubeproxy.Service
	hasServices bool
	// removedAt is since when nothing has had cause to send to the pod. It is zero while a Service has.
	removedAt time.Time
	// lastOfAll means that none of its Services has another pod, or is getting one.
	lastOfAll bool
	// used means that the pod has had traffic lately, or that the table would not show it.
	used        bool
	silentSince time.Time
}

// await returns the reason why the pod may stop.
func (h *Hooks) await(ctx context.Context, pod *corev1.Pod, began time.Time) error {
	w := &wait{Hooks: h, pod: pod, began: began, reader: h.readers.join(h.ctx)}
	defer h.readers.leave(w.reader)
	grace, problem := pods.DurationAnnotation(pod, pods.StreamGraceAnnotation, h.StreamGrace)
	if problem != "" {
		h.Warn(pod, "BadAnnotation", problem)
	}
	w.limits = traffic.PodWait{StreamGrace: grace, OwnGrace: problem == "" && pod.Annotations[pods.StreamGraceAnnotation] != ""}
	var due step.Pace
	for {
		read := w.reader.read.Next()
		if w.removedAt.IsZero() && due.Due(time.Second) {
			w.checkServices(ctx)
		}
		if reason := w.judge(); reason != "" {
			// The other pods of its Services may have gone meanwhile.
			before := w.removedAt
			if w.checkServices(ctx); w.removedAt.Equal(before) {
				return errors.New(reason)
			}
		}
		if !step.Pause(ctx, read, time.Second) {
			return ctx.Err()
		}
	}
}

// judge says why the pod may stop, or returns nothing.
func (w *wait) judge() (reason string) {
	entrance := traffic.PodEntrance(w.pod, w.services)
	entrance.RemovedAt, entrance.Settle = w.removedAt, w.settle()
	verdict := w.reader.Judge(entrance)
	if !w.used && (!verdict.LastUsed.IsZero() || verdict.Unseen != "") {
		w.used = true
		return "" // that verdict was for a settle time that no longer holds
	}
	if w.removedAt.IsZero() {
		return ""
	}
	if !w.lastOfAll && traffic.ShouldAsk(entrance, verdict, time.Time{}) && traffic.AllowsAsking(w.pod.Annotations) {
		w.reader.Ask(entrance)
	}
	wait := w.limits
	if w.lastOfAll {
		wait.QuietFrom = w.removedAt.Add(w.settle()) // its clients have nowhere else to go, so they will not stop coming
	} else if verdict.QuietSince.IsZero() && verdict.Late == 0 && w.used && len(w.services) == 0 && !w.mayHaveBalancer() {
		wait.QuietFrom = w.noteSilence(verdict.LastUsed)
	}
	switch waiting, _ := wait.Judge(verdict); {
	case waiting != "":
		return ""
	case verdict.InUse > 0:
		return fmt.Sprintf("it still has %s after %s, which the application must close", step.Count(verdict.InUse, "connection"), wait.StreamGrace)
	case w.lastOfAll:
		return "no pod is coming to replace it"
	case !w.used:
		return "it has no traffic"
	case step.Passed(w.removedAt.Add(w.settle())):
		return fmt.Sprintf("the settle time of %s has passed", w.settle())
	}
	return "its traffic has gone"
}

// noteSilence is for a pod that nothing is known to send to, and returns since when it counts as silent.
// A steady flow may be from a balancer all the same, but a rare scrape is no reason to wait the whole settle time.
func (w *wait) noteSilence(lastUsed time.Time) time.Time {
	if w.silentSince.IsZero() && min(time.Since(lastUsed), time.Since(w.began)) >= traffic.KubeProxySettle {
		w.silentSince = time.Now()
	}
	return w.silentSince
}

// settle is the longest that anything may go on sending to the pod after removedAt.
func (w *wait) settle() time.Duration {
	kubeProxy := min(traffic.KubeProxySettle, w.Settings.Settle)
	switch {
	case w.lastOfAll:
		return kubeProxy // its clients have nowhere else to go, so waiting only puts off the next pod
	case w.used || w.mayHaveBalancer():
		return w.Settings.Settle
	case len(w.services) > 0:
		return kubeProxy
	}
	return 0
}

func (w *wait) mayHaveBalancer() bool {
	return !w.hasServices || kubeproxy.LooksLikeTarget(w.pod, w.services) || kubeproxy.DeclaresHostPort(w.pod) ||
		slices.ContainsFunc(w.services, func(service *kubeproxy.Service) bool { return len(service.Entrances) > 0 })
}
