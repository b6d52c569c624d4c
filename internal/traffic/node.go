package traffic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Node is the entrances of the node itself, as opposed to those of its pods. Its methods are told
// which ports the balancers have let go of.
type Node struct {
	Watcher  *Watcher
	Services func() (kubeproxy.Services, error)
	// Pods are the node's own, whose ports are entrances too.
	Pods func() ([]*corev1.Pod, error)
	// EachPod visits the selected pods of all nodes, until visit returns false.
	EachPod func(ctx context.Context, namespace string, selector map[string]string, visit func(*corev1.Pod) bool) error
	Cluster Cluster
	// CountNodes may be nil.
	CountNodes func(context.Context) (int, error)
	// HostPorts are entrances that the settings name.
	HostPorts []uint16
	// WasUsed reports whether anybody has dialled a Service's port lately. If it is nil, all may have been.
	WasUsed func(conntrack.Entrance) bool
	// Checks is nil if none is to be failed. ResetsUnhealthy says that the cloud's balancers would reset connections then.
	Checks          Checks
	ResetsUnhealthy func() bool
	// IsExcluded reports whether another node is known to have left its balancers.
	IsExcluded func(ctx context.Context, node string) bool
	// InServicePort is zero for none.
	InServicePort uint16
	// HealthyAfter is how long a balancer takes to use a new pod.
	HealthyAfter time.Duration
	Notes        *step.Notes

	lulls    lulls
	podPorts podPorts
	lookups  lookups
	checking checking
	// nodes is what CountNodes has said.
	nodes atomic.Int64

	mu   sync.Mutex
	last lastDrain
	// atClose has the verdicts as Close found them, and cut the connections in use that it reset.
	atClose map[string]Verdict
	cut     map[string]int
}

// lastDrain is an answer of Drain, and the reading that it rests on.
type lastDrain struct {
	step.Answer
	reading int64
	at      time.Time
	// stillUsed is for PortsStillUsed.
	stillUsed []uint16
}

// Drain waits until every entrance of the node has drained.
func (n *Node) Drain(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer {
	reading := n.Watcher.readings.Load()
	n.mu.Lock()
	last := n.last
	n.mu.Unlock()
	// Every pod event wakes this step, but only a reading can drain one of its thousands of entrances.
	if last.IsWaiting() && last.reading == reading && time.Since(last.at) < shortestInterval {
		return last.Answer
	}
	answer, stillUsed := n.judgeAll(ctx, deadlines, removals)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.last, n.atClose = lastDrain{answer, reading, time.Now(), stillUsed}, nil
	return answer
}

// PortsStillUsed returns those at which the last Drain saw new connections long after their removal.
// A controller may have registered the node again, so their balancers should be read once more.
func (n *Node) PortsStillUsed() []uint16 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.last.stillUsed
}

func (n *Node) judgeAll(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) (answer step.Answer, stillUsed []uint16) {
	_, servicesErr := n.Services()
	if errors.Is(servicesErr, kube.ErrNotListed) {
		return step.Waiting("the list of Services"), nil
	}
	if _, err := n.Pods(); errors.Is(err, kube.ErrNotListed) {
		return step.Waiting("the list of pods"), nil
	}
	count, asked := 0, 0
	var waiting, details []string
	var busy []Entrance
	for _, entrance := range n.allEntrances(removals) {
		if entrance.stays && entrance.podPort == nil {
			continue
		}
		entrance.DrainedAt, entrance.keepUntil = deadlines.DrainedAt, deadlines.Deadline
		verdict := n.Watcher.Judge(entrance)
		if entrance.podPort != nil && verdict.Read && !verdict.unused {
			n.Cluster.Learn() // its clients may all be inside the cluster
		}
		if !entrance.stays && !verdict.unused {
			count++
			asked += verdict.Asked
			n.askClients(ctx, entrance, verdict, deadlines)
		}
		if !entrance.stays && (!verdict.unused || entrance.service != nil) {
			n.failChecks(ctx, entrance, verdict, deadlines, removals)
		}
		// Of a pod's port that stays, the ledger needs to know only whether it is used.
		if verdict.Drained || entrance.stays && verdict.Read {
			continue
		}
		if !entrance.RemovedAt.IsZero() && verdict.QuietSince.IsZero() && verdict.LastUsed.Sub(entrance.RemovedAt) > suspectAfter {
			stillUsed = append(stillUsed, entrance.port)
		}
		name := entrance.Name
		if len(waiting) < step.Listed && verdict.Waiting != "" {
			name += " (" + verdict.Waiting + ")"
			if verdict.Detail != "" {
				details = append(details, entrance.Name+": "+verdict.Detail)
			}
		}
		waiting = append(waiting, name)
		// It need not be quiet yet: kept-alive connections arrive too rarely to prove that before a short deadline.
		if !entrance.RemovedAt.IsZero() && verdict.InUse > 0 {
			busy = append(busy, entrance)
		}
	}
	n.applyChecks(deadlines, removals)
	n.lulls.close(ctx, n.Watcher, busy, deadlines)
	if len(waiting) == 0 {
		if servicesErr != nil {
			n.Notes.Add("only connections to the node's own addresses were watched, as the Services could not be listed")
		}
		done := step.Count(count, "entrance") + " drained"
		if asked > 0 {
			done += ", " + step.Count(asked, "connection") + " asked to leave"
		}
		if n.Checks != nil && n.Checks.Answered() > 0 {
			done += ", " + step.Count(n.Checks.Answered(), "health check") + " failed"
		}
		return step.Done(done), nil
	}
	return step.Waiting(step.List(waiting)).With(step.List(details)), stillUsed
}

// askClients hurries in a forced drain, so that clients are asked before any connection is closed in a lull.
func (n *Node) askClients(ctx context.Context, entrance Entrance, verdict Verdict, deadlines step.Deadlines) {
	var cutAt time.Time
	if deadlines.Forced {
		cutAt = deadlines.StopBy(lullWindow)
	}
	if ShouldAsk(entrance, verdict, cutAt) && n.mayEdit(ctx, entrance) {
		n.Watcher.Ask(entrance)
	} else if needed := n.trialSize(ctx, entrance, verdict); needed > 0 && n.mayEdit(ctx, entrance) {
		n.Watcher.try(entrance, needed)
	}
}

// suspectAfter is how long traffic may go on after a removal before that is checked again.
const suspectAfter = 30 * time.Second

// Close ends the flows that remain, if the machine is going anyway. Those in use get until the deadline.
func (n *Node) Close(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer {
	entrances, which := leaving(n.allEntrances(removals)), disconnect.IdleFlows
	verdicts := make(map[string]Verdict, len(entrances))
	for _, entrance := range entrances {
		verdicts[entrance.Name] = n.Watcher.latest(entrance)
		if verdicts[entrance.Name].InUse > 0 && step.Passed(deadlines.CloseBy()) {
			which = disconnect.AllFlows
		}
	}
	n.Watcher.release()
	n.mu.Lock()
	n.atClose = verdicts
	n.mu.Unlock()
	if !deadlines.Forced {
		n.lulls.close(ctx, n.Watcher, nil, deadlines)
		return step.Done("nothing is reset in a requested drain")
	}
	if deadlines.ShuttingDown && n.Checks != nil {
		n.Checks.OutlastAgent()
	}
	entrances = slices.DeleteFunc(entrances, func(entrance Entrance) bool { return verdicts[entrance.Name].unused })
	closed, each, err := n.Watcher.Close(ctx, entrances, which)
	var inUse []string
	cut := map[string]int{}
	for i, own := range each {
		if name, count := entrances[i].Name, own.Busy+own.Lull; count > 0 {
			inUse, cut[name] = append(inUse, name), count
		}
	}
	n.mu.Lock()
	n.cut = cut
	n.mu.Unlock()
	if closed.Busy > 0 {
		n.Notes.Add(fmt.Sprintf("cut %s still in use at the deadline, on %s", step.Count(closed.Busy, "connection"), step.List(inUse)))
	}
	if err != nil {
		return step.Failed(fmt.Errorf("close the remaining connections: %w", err))
	}
	idle, betweenRequests := n.lulls.count()
	return step.Done(fmt.Sprintf("closed %d idle, %d between requests, %d in use", closed.Idle+idle, closed.Lull+betweenRequests, closed.Busy))
}
