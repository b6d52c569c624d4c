package hook

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// wait is one pod's wait for its traffic to go.
type wait struct {
	*Hooks
	*leaver
	pod    *corev1.Pod
	limits traffic.PodWait
	reader *reader
	// injected means that the admission policy gave it the hook, and not somebody who knows of a balancer.
	injected bool
	// peers are the other members of its StatefulSet, whose connections last as long as the pod.
	peers []netip.Addr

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
func (h *Hooks) await(l *leaver, pod *corev1.Pod) error {
	ctx := l.free
	w := &wait{Hooks: h, leaver: l, pod: pod, reader: h.readers.join(h.ctx)}
	defer h.readers.leave(w.reader)
	grace, problem := pods.DurationAnnotation(pod, pods.StreamGraceAnnotation, h.StreamGrace)
	if problem != "" {
		h.Warn(pod, "BadAnnotation", problem)
	}
	w.limits = traffic.PodWait{StreamGrace: grace, OwnGrace: problem == "" && pod.Annotations[pods.StreamGraceAnnotation] != ""}
	_, w.injected = prestop.OwnGrace(pod)
	w.reader.Judge(traffic.PodEntrance(pod, nil)) // the first reading runs beside the calls
	w.findPeers(ctx)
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
	entrance.IgnoreFrom = w.peers
	verdict := w.reader.Judge(entrance)
	w.verdict.Store(&verdict)
	if !w.used && (!verdict.LastUsed.IsZero() || verdict.Unseen != "") {
		w.used = true
		return "" // that verdict was for a settle time that no longer holds
	}
	if w.removedAt.IsZero() {
		return ""
	}
	if !w.lastOfAll && !w.isStillReached() && traffic.ShouldAsk(entrance, verdict, time.Time{}) && traffic.AllowsAsking(w.pod.Annotations) {
		w.reader.Ask(entrance)
	}
	wait := w.limits
	if w.lastOfAll {
		wait.QuietFrom = w.removedAt.Add(w.settle()) // its clients have nowhere else to go, so they will not stop coming
	} else if w.isStillReached() && verdict.Read && step.Passed(w.removedAt.Add(w.settle())) {
		wait.StillReachedSince = w.removedAt
	} else if verdict.QuietSince.IsZero() && verdict.Late == 0 && w.used && len(w.services) == 0 && !w.mayHaveBalancer() {
		wait.QuietFrom = w.noteSilence(verdict.LastUsed)
	}
	switch waiting, _ := wait.Judge(verdict); {
	case waiting != "":
		return ""
	case !wait.StillReachedSince.IsZero() && !verdict.Drained:
		return "no Service could make its clients leave"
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

// isStillReached is true of a pod that no Service with a cluster IP sends to, so that its clients do not learn of its end.
func (w *wait) isStillReached() bool {
	return w.injected && w.hasServices && !kubeproxy.LooksLikeTarget(w.pod, w.services) &&
		!slices.ContainsFunc(w.services, func(service *kubeproxy.Service) bool { return !service.Headless })
}

// unusedSettle gives kube-proxy the time that it takes between two updates.
const unusedSettle = time.Second

// settle is the longest that anything may go on sending to the pod after removedAt.
func (w *wait) settle() time.Duration {
	kubeProxy := min(traffic.KubeProxySettle, w.Settings.Settle)
	switch {
	case w.lastOfAll && w.used:
		return kubeProxy // its clients have nowhere else to go, so waiting only puts off the next pod
	case w.lastOfAll:
		return 0
	case w.mayHaveBalancer(), w.used && !w.injected:
		return w.Settings.Settle
	case len(w.services) == 0:
		return 0
	case w.used:
		return kubeProxy
	}
	return min(unusedSettle, kubeProxy)
}

// mayHaveBalancer is true if one may send to this very pod, and not through kube-proxy to any of its Service's.
func (w *wait) mayHaveBalancer() bool {
	return !w.hasServices || kubeproxy.LooksLikeTarget(w.pod, w.services) || !w.injected && kubeproxy.DeclaresHostPort(w.pod) ||
		slices.ContainsFunc(w.services, func(service *kubeproxy.Service) bool { return service.Local && len(service.Entrances) > 0 })
}
