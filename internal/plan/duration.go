package plan

import (
	"time"

	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// overhead is for the calls to the API server and the balancers, and the reading that confirms.
const overhead = time.Second

func (f *findings) peerWait() time.Duration { return f.Deadlines.PeerBy().Sub(f.Deadlines.Start) }

func (f *findings) timeout() time.Duration { return f.Deadlines.Deadline.Sub(f.Deadlines.Start) }

// duration estimates the drain, given how long each entrance takes, and names its longest wait.
func (f *findings) duration(quiet func(traffic.Entrance) time.Duration) (total time.Duration, slowest string) {
	for _, pod := range f.pods {
		if pod.Blocked != "" {
			return f.timeout(), pod.Blocked
		}
	}
	leaves := min(f.Mover.SuccessorWait(f.pods, f.Balancers.NodePorts()), f.peerWait())
	if leaves == 0 && f.balancers.Waiting != "" {
		leaves = f.peerWait() // no replacement is coming that would end it sooner
	}
	for _, entrance := range f.entrances {
		if end := leaves + quiet(entrance); end > total {
			total, slowest = end, "the entrance "+entrance.Name
			if f.samples[entrance.Name].Unproven {
				slowest += ", which shows no traffic to judge by"
			}
		}
	}
	if leaves > total/2 && f.balancers.Waiting != "" {
		total, slowest = max(total, leaves), f.balancers.Waiting
	}
	if end, pod := pods.Estimate(f.pods, pods.Timing{Quiet: quiet, NodeLeaves: leaves, Removals: f.Balancers.NodeRemovals()}); end > total {
		total, slowest = end, "the pod "+pod.Pod.Namespace+"/"+pod.Pod.Name
	}
	return min(total+overhead, f.timeout()), slowest
}

func (f *findings) quietIfPrompt(entrance traffic.Entrance) time.Duration {
	return f.samples[entrance.Name].Quiet
}

func (f *findings) quietIfSlow(entrance traffic.Entrance) time.Duration {
	if f.samples[entrance.Name].Unused {
		return 0
	}
	return entrance.Settle
}
