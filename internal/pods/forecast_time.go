package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

const (
	// usualExit is for a pod that stops on SIGTERM, and for kubelet to report that.
	usualExit = 2 * time.Second
	// A pod that became Ready later than longestStart after it was made has probably been Ready
	// before, and tells nothing of its start. usualStart then stands in.
	longestStart = 3 * time.Minute
	usualStart   = 10 * time.Second
)

// Entrance returns the pod's own entrance, if a drain would wait for that. It needs the balancers found.
func (f *Forecast) Entrance() (entrance traffic.Entrance, waits bool) {
	mv := f.move
	if mv == nil || kube.IsFinished(f.Pod) || f.Pod.DeletionTimestamp != nil {
		return traffic.Entrance{}, false
	}
	if reach := mv.Balancers.Reach(mv.target()); !f.LeavesServices && (!reach.Direct || reach.ControllerOnly) {
		return traffic.Entrance{}, false
	}
	entrance = mv.entrance()
	entrance.Settle = mv.settle()
	return entrance, true
}

// Timing is what the time of a move depends on outside the pod.
type Timing struct {
	// Quiet is how long an entrance takes to drain once it has been removed.
	Quiet func(traffic.Entrance) time.Duration
	// NodeLeaves is when the node leaves its balancers, from the drain's start.
	NodeLeaves time.Duration
	Removals   lbderegister.NodeRemovals
}

// SuccessorWait estimates how long AwaitSuccessors would keep the node in its balancers.
func (m *Mover) SuccessorWait(forecasts []*Forecast, targeted []uint16) (wait time.Duration) {
	for _, f := range forecasts {
		if f.move == nil {
			continue
		}
		for _, service := range f.move.services {
			if !service.Local || !m.lastView().successors[service.Key()].Coming {
				continue
			}
			for _, entrance := range service.Entrances {
				wait = max(wait, f.move.startTakes)
				if !slices.Contains(targeted, entrance.Port) {
					wait = max(wait, f.move.startTakes+m.HealthyAfter)
				}
			}
		}
	}
	return wait
}

// Estimate returns when the last pod would be done, and which that is. The forecasts must be in
// the order that Foresee gave them.
func Estimate(forecasts []*Forecast, timing Timing) (total time.Duration, slowest *Forecast) {
	ends := map[*Forecast]time.Duration{}
	var ordinaryEnd time.Duration
	replaced := 0
	for _, f := range forecasts {
		if f.move == nil {
			continue
		}
		var at time.Duration
		if f.Method == ReplaceFirst {
			at = f.move.startTakes * time.Duration(1+replaced/max(f.move.Settings.MaxReplacements, 1))
			replaced++
		}
		if f.previous != nil {
			at = ends[f.previous] + f.previous.move.startTakes
		}
		last := f.Method != Stay && f.move.goesLast()
		if last {
			at = max(at, ordinaryEnd)
		}
		if ends[f] = f.end(at, timing); !last {
			ordinaryEnd = max(ordinaryEnd, ends[f])
		}
		if ends[f] > total {
			total, slowest = ends[f], f
		}
	}
	return total, slowest
}

// end takes the pod along its way, from its turn on.
func (f *Forecast) end(at time.Duration, timing Timing) time.Duration {
	way := f.way()
	for stage := way[awaitingConsent]; stage.do != nil; stage = way[stage.next] {
		if stage.ends != nil {
			at = stage.ends(f, at, timing)
		}
	}
	return at
}

func (f *Forecast) entrancesEnd(at time.Duration, timing Timing) time.Duration {
	if mv := f.move; mv.wasReady {
		for _, entrance := range mv.Entrances.LeadingTo(mv.pod, mv.services, timing.Removals) {
			at = max(at, timing.NodeLeaves+timing.Quiet(entrance))
		}
	}
	return at
}

func (f *Forecast) sessionsEnd(at time.Duration, _ Timing) time.Duration {
	if idle, limit := f.move.stickyTimes(); f.move.wasReady {
		at += min(idle, limit)
	}
	return at
}

func (f *Forecast) trafficEnds(at time.Duration, timing Timing) time.Duration {
	if entrance, waits := f.Entrance(); waits {
		at += timing.Quiet(entrance)
	}
	return at
}

func (f *Forecast) containersEnd(at time.Duration, _ Timing) time.Duration {
	return at + min(usualExit, f.move.grace())
}

// timeToStart is how long the pod took to become Ready. A successor is taken to need as long.
func timeToStart(pod *corev1.Pod) time.Duration {
	since, ready := kube.ReadySince(pod)
	if took := since.Sub(pod.CreationTimestamp.Time); ready && took <= longestStart {
		return max(took, time.Second)
	}
	return usualStart
}
