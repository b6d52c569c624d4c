package traffic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/step"
)

// Balancers knows which of the node's ports are targets, and when they were removed.
type Balancers interface {
	// NodePorts returns the ports that a balancer is known to target.
	NodePorts() []uint16
	// NodeRemoval gives Gate's RemovedAt and Settle. leaves is false for a port that stays in service.
	NodeRemoval(port uint16) (at time.Time, settle time.Duration, leaves bool)
}

// Node is the entrances of the node itself, as opposed to those of its pods.
type Node struct {
	Watcher   *Watcher
	Balancers Balancers
	Services  func() (kubeproxy.Services, error)
	// HostPorts are entrances that the settings name.
	HostPorts []uint16
	Notes     *step.Notes

	lullDue step.Pace
	mu      sync.Mutex
	lulls   int
}

// Drain waits until every entrance of the node has drained.
func (n *Node) Drain(ctx context.Context, budget step.Budget) step.Answer {
	if _, err := n.Services(); errors.Is(err, kube.ErrNotListed) {
		return step.Waiting("the list of Services")
	}
	gates := n.gates()
	var waiting, details []string
	var busy []Gate
	for _, gate := range gates {
		verdict := n.Watcher.Judge(gate)
		if verdict.Drained {
			continue
		}
		waiting = append(waiting, fmt.Sprintf("%s (%s)", gate.Name, verdict.Waiting))
		details = append(details, gate.Name+": "+verdict.Detail)
		if !verdict.QuietSince.IsZero() {
			busy = append(busy, gate)
		}
	}
	if len(waiting) == 0 {
		return step.Done(step.Count(len(gates), "entrance") + " drained")
	}
	if budget.Forced && step.Passed(budget.StopBy(lullWindow)) {
		n.closeLulls(ctx, busy)
	}
	return step.Waiting(step.List(waiting)).With(step.List(details))
}

// lullWindow is the last stretch before the deadline, in which kept-alive connections that are
// still busy get closed between two requests, to spare them being cut in the middle of one.
const lullWindow = 15 * time.Second

func (n *Node) closeLulls(ctx context.Context, gates []Gate) {
	if len(gates) == 0 || !n.lullDue.Due(shortestInterval) {
		return
	}
	closed, _ := n.Watcher.Close(ctx, gates, conntrack.FlowsInLull) // Close reports what is left
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lulls += closed.Lull
}

// Close ends the flows that remain. Those in use are cut only if the machine is going anyway.
func (n *Node) Close(ctx context.Context, budget step.Budget) step.Answer {
	gates, which := n.gates(), conntrack.IdleFlows
	var inUse []string
	for _, gate := range gates {
		if verdict := n.Watcher.Judge(gate); !verdict.Drained && verdict.InUse > 0 && budget.Forced && step.Passed(budget.CloseBy()) {
			inUse, which = append(inUse, gate.Name), conntrack.AllFlows
		}
	}
	closed, err := n.Watcher.Close(ctx, gates, which)
	if closed.Busy > 0 {
		n.Notes.Loss(fmt.Sprintf("cut %s still in use at the deadline, on %s", step.Count(closed.Busy, "connection"), step.List(inUse)))
	}
	if err != nil {
		return step.Failed(fmt.Errorf("close the remaining connections: %w", err))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return step.Done(fmt.Sprintf("closed %d idle, %d between requests, %d in use", closed.Idle, closed.Lull+n.lulls, closed.Busy))
}

// Before returns the gates that lead to a pod and to no other node: those of its Local Services,
// and its host ports.
func (n *Node) Before(pod *corev1.Pod, services []*kubeproxy.Service) []Gate {
	var entrances []kubeproxy.Entrance
	for _, service := range services {
		if service.Local {
			entrances = append(entrances, service.Entrances...)
		}
	}
	for _, port := range n.hostPorts() {
		if kubeproxy.ServesHostPort(pod, port) {
			entrances = append(entrances, kubeproxy.HostPort(port))
		}
	}
	return n.gatesOf(entrances)
}

func (n *Node) gates() []Gate {
	var entrances []kubeproxy.Entrance
	services, err := n.Services()
	if err != nil {
		entrances = append(entrances, kubeproxy.AnyService())
	}
	for _, service := range services {
		entrances = append(entrances, service.Entrances...)
	}
	for _, port := range n.hostPorts() {
		entrances = append(entrances, kubeproxy.HostPort(port))
	}
	return n.gatesOf(entrances)
}

// hostPorts returns the ports that a balancer targets or the settings name, and no Service owns.
func (n *Node) hostPorts() []uint16 {
	ports := slices.Concat(n.HostPorts, n.Balancers.NodePorts())
	slices.Sort(ports)
	ports = slices.Compact(ports)
	services, _ := n.Services()
	for i := 0; i < len(services) && len(ports) > 0; i++ {
		for _, entrance := range services[i].Entrances {
			if at, found := slices.BinarySearch(ports, entrance.Port); found {
				ports = slices.Delete(ports, at, at+1)
			}
		}
	}
	return ports
}

func (n *Node) gatesOf(entrances []kubeproxy.Entrance) []Gate {
	gates := make([]Gate, 0, len(entrances))
	for _, entrance := range entrances {
		at, settle, leaves := n.Balancers.NodeRemoval(entrance.Port)
		if !leaves {
			continue
		}
		gate := Gate{Name: entrance.Name, RemovedAt: at, Settle: settle}
		for _, flows := range entrance.Flows {
			gate.Flows = append(gate.Flows, conntrack.Watch{Entrance: flows})
		}
		gates = append(gates, gate)
	}
	return gates
}
