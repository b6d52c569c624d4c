package traffic

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// PodEntrance is all the ports of a pod. The caller adds what it knows of the pod's removal.
func PodEntrance(pod *corev1.Pod, services []*kubeproxy.Service) Entrance {
	return Entrance{Name: "pod " + pod.Namespace + "/" + pod.Name, Flows: kubeproxy.PodFlows(pod, services)}
}

// shortestGrace is what a pod's own connections get, even if its stream grace began earlier, at an entrance of the node.
const shortestGrace = 5 * time.Second

// PodWait is the wait for a pod's traffic, in a drain and in the preStop hook. First new connections
// must stop, then open ones get the stream grace, and last a request that is still going may finish.
// A time that is zero does not apply.
type PodWait struct {
	StreamGrace time.Duration
	// OwnGrace means that the pod has set its stream grace, which then also ends a request that is still going.
	OwnGrace bool
	// GraceFrom is when the stream grace began. Judge sets it once new connections have stopped.
	GraceFrom time.Time

	// QuietFrom is when new connections are taken to have stopped, though the readings do not prove it.
	QuietFrom time.Time
	// StillReachedSince means that they will not stop, so that only a request that is still going is waited for.
	StillReachedSince time.Time

	// These end the waits for connections that arrive after the settle time, for open ones, and for a request.
	LateBy, GraceBy, RequestsBy time.Time
}

// Judge says what the pod must wait for, or nothing once it may stop. graceEnds is set during the stream grace.
func (w *PodWait) Judge(verdict Verdict) (waiting string, graceEnds time.Time) {
	if verdict.QuietSince.IsZero() && hasPassed(w.QuietFrom) {
		verdict.QuietSince, verdict.Drained = w.QuietFrom, verdict.Read && verdict.InUse == 0
	}
	switch {
	case !verdict.Read && verdict.QuietSince.IsZero():
		return firstReading, time.Time{}
	case verdict.Drained:
		return "", time.Time{}
	case !w.StillReachedSince.IsZero():
		return w.awaitRequests(verdict, w.StillReachedSince), time.Time{}
	case verdict.Late > 0 && hasPassed(w.LateBy):
		return "", time.Time{}
	case verdict.QuietSince.IsZero():
		return verdict.Waiting, time.Time{}
	}
	w.GraceFrom = cmp.Or(w.GraceFrom, verdict.QuietSince)
	graceEnds = later(w.GraceFrom.Add(w.StreamGrace), verdict.QuietSince.Add(min(w.StreamGrace, shortestGrace)))
	if step.Passed(graceEnds) || hasPassed(w.GraceBy) {
		return w.awaitRequests(verdict, w.GraceFrom), time.Time{}
	}
	return verdict.Waiting, graceEnds
}

func (w *PodWait) awaitRequests(verdict Verdict, since time.Time) (waiting string) {
	if verdict.Ongoing == 0 || hasPassed(w.RequestsBy) || w.OwnGrace && step.Passed(since.Add(w.StreamGrace)) {
		return ""
	}
	return "a long request or download to end"
}

func hasPassed(moment time.Time) bool { return !moment.IsZero() && step.Passed(moment) }
