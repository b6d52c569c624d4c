package pods

import (
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

const (
	// exitSlack is how long past its grace period a pod may take to go before it counts as stuck.
	exitSlack = 10 * time.Second
	// killTime is how long kubelet takes to stop a pod that was deleted by force.
	killTime = 3 * time.Second
)

func (mv *move) awaitExit() (waiting string) {
	mv.released = true
	mv.freeSlot()
	switch {
	case mv.gone && (kube.IsFinished(mv.pod) || !mv.mayOutliveItsObject()), kube.IsFinished(mv.pod) && !mv.awaitsKubelet():
		// A pod that had ended before the drain counts as staying. Its address may be another's by now.
		if mv.plan.Method != Stay && !mv.pod.Spec.HostNetwork {
			mv.Traffic.MarkGone(kube.PodAddrs(mv.pod))
		}
	case !mv.gone && mv.isStuck():
		mv.Notes.Add(mv.name + " is stuck terminating: not waiting for it")
	default:
		return "its containers to stop"
	}
	mv.Balancers.ForgetPod(mv.target())
	return ""
}

// isStuck times the agent's own evictions itself, as the API server's clock may be behind the node's.
func (mv *move) isStuck() bool {
	due, grace := mv.pod.DeletionTimestamp, mv.pod.DeletionGracePeriodSeconds
	if due == nil {
		return false
	}
	if !mv.isEvicted() || grace == nil {
		return step.Passed(due.Add(exitSlack))
	}
	return step.Passed(mv.evictedAt.Add(seconds(*grace) + exitSlack))
}

// awaitsKubelet reports a pod whose object kubelet has yet to delete. If the machine went off first,
// it would stay, and a StatefulSet would start no successor. After that only finalizers can hold it.
func (mv *move) awaitsKubelet() bool {
	if grace := mv.pod.DeletionGracePeriodSeconds; grace != nil {
		return *grace > 0
	}
	return mv.isEvicted()
}

// mayOutliveItsObject covers a deletion by force, which does not wait for the containers.
func (mv *move) mayOutliveItsObject() bool {
	if mv.vanishedAt.IsZero() {
		mv.vanishedAt = time.Now()
	}
	grace := mv.pod.DeletionGracePeriodSeconds
	orderly := mv.isEvicted() || grace != nil && *grace > 0
	return !orderly && !step.Passed(mv.vanishedAt.Add(killTime))
}
