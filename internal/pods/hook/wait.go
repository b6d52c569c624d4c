package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	pod         *corev1.Pod
	began       time.Time
	streamGrace time.Duration
	// ownGrace means that the pod has set its stream grace, which then also ends a request that is still going.
	ownGrace bool
	reader   *reader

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
	w.streamGrace, w.ownGrace = h.streamGraceOf(pod)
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
	verdict := w.reader.Judge(traffic.Entrance{
		Name:      "pod " + w.pod.Namespace + "/" + w.pod.Name,
		Flows:     kubeproxy.PodFlows(w.pod, w.services),
		RemovedAt: w.removedAt,
		Settle:    w.settle(),
	})
	if !w.used && (!verdict.LastUsed.IsZero() || verdict.Unseen != "") {
		w.used = true
		return "" // that verdict was for a settle time that no longer holds
	}
	if w.removedAt.IsZero() {
		return ""
	}
	if w.lastOfAll && verdict.QuietSince.IsZero() && step.Passed(w.removedAt.Add(w.settle())) {
		// Its clients have nowhere else to go, so they will not stop coming.
		verdict.QuietSince, verdict.Drained = w.removedAt.Add(w.settle()), verdict.Read && verdict.InUse == 0
	}
	if verdict.QuietSince.IsZero() && w.used && len(w.services) == 0 && !w.mayHaveBalancer() {
		verdict = w.judgeBySilence(verdict)
	}
	switch {
	case !verdict.QuietFor(w.streamGrace), verdict.Ongoing > 0 && !w.ownGrace:
		return ""
	case !verdict.Drained && verdict.InUse > 0:
		return fmt.Sprintf("it still has %s after %s, which the application must close", step.Count(verdict.InUse, "connection"), w.streamGrace)
	case w.lastOfAll:
		return "no pod is coming to replace it"
	case !w.used:
		return "it has no traffic"
	case step.Passed(w.removedAt.Add(w.settle())):
		return fmt.Sprintf("the settle time of %s has passed", w.settle())
	}
	return "its traffic has gone"
}

// judgeBySilence is for a pod that nothing is known to send to. A steady flow may be from a balancer
// all the same, but the odd scrape of its metrics is no reason to sit out the settle time.
func (w *wait) judgeBySilence(verdict traffic.Verdict) traffic.Verdict {
	last := verdict.LastUsed
	if last.Before(w.began) {
		last = w.began
	}
	if verdict.Late > 0 {
		return verdict
	}
	if w.silentSince.IsZero() && step.Passed(last.Add(traffic.KubeProxySettle)) {
		w.silentSince = time.Now()
	}
	verdict.QuietSince, verdict.Drained = w.silentSince, !w.silentSince.IsZero() && verdict.InUse == 0
	return verdict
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
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	}
	return !w.hasServices || pods.LooksLikeTarget(w.pod, w.services) || slices.ContainsFunc(w.pod.Spec.Containers, hasHostPort) ||
		slices.ContainsFunc(w.services, func(service *kubeproxy.Service) bool { return len(service.Entrances) > 0 })
}

const longestStreamGrace = 48 * time.Hour

func (h *Hooks) streamGraceOf(pod *corev1.Pod) (grace time.Duration, own bool) {
	text, set := pod.Annotations[pods.StreamGraceAnnotation]
	if !set {
		return h.StreamGrace, false
	}
	grace, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || grace < 0 || grace > longestStreamGrace {
		h.Warn(pod, "BadAnnotation", fmt.Sprintf("ignoring the annotation %s=%.40q and using %v: write a duration of up to 48h, such as 90s or 10m",
			pods.StreamGraceAnnotation, text, h.StreamGrace))
		return h.StreamGrace, false
	}
	return grace, true
}
