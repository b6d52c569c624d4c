package control

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
)

// status makes no call.
func (s *Server) status() api.Status {
	// The request is read first, so that the drain beside it is never an older one.
	status := api.Status{Node: s.Self.Name, Time: time.Now(), Version: s.Version, Request: s.Requests.ActedOn()}
	now := s.Drains.Snapshot()
	status.State, status.Protection = now.State(), s.Planner.Protection(now)
	for _, n := range now.Notices {
		status.HeldBy = append(status.HeldBy, api.Hold{Trigger: n.Source, Reason: n.Reason})
	}
	self, _ := s.Self.Get()
	self = cmp.Or(self, new(corev1.Node))
	switch cordoned, excluded := node.Marks(self); {
	case status.State == api.Draining:
		status.Drain, status.Progress = api.Abridged(now.Drain), now.Progress
		return status
	case status.State == api.Out:
		status.Outcome, status.Last = now.Drain.Outcome, api.Abridged(now.Drain)
		status.StillServing = self.Name != "" && isStillServing(status, self)
		return status
	case status.State == api.Returning && status.Protection.Reason != api.ReasonObserveOnly: // which undoes nothing
		status.Message = leftToUndo(cordoned, excluded, now.Removals)
	default:
		status.State, status.Recovering, status.NotReady = api.InService, s.Recovering(), self.Name != "" && !node.IsReady(self)
		if waiting := status.NotBack(); waiting != "" {
			status.Message = node.NotBackInFull + waiting
		}
		if self.Spec.Unschedulable && !cordoned {
			status.Message = "somebody else has cordoned it: `kubectl uncordon " + status.Node + "` takes that back"
		}
	}
	if now.Last != nil {
		status.Last = api.Abridged(*now.Last)
	}
	return status
}

func leftToUndo(cordoned, excluded bool, removals []journal.Removal) string {
	var left []string
	if cordoned {
		left = append(left, "the cordon")
	}
	if excluded {
		left = append(left, "the label, which waits for any pod that is half moved")
	}
	for _, removal := range removals {
		if text := "the removal from " + removal.GroupName; !slices.Contains(left, text) {
			left = append(left, text)
		}
	}
	if len(left) == 0 {
		return ""
	}
	return "still to take back: " + step.List(left)
}
