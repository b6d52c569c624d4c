package traffic

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
)

// refuseAhead is how long before its steps must stop a forced drain refuses connections that have not
// stopped coming. The open ones can finish in that time.
const refuseAhead = 4 * time.Second

// Checks fails the health checks at the node's ports. *healthcheck.Checks is the real one.
type Checks interface {
	Want(healthcheck.Wanted) bool
	Answered() int
	OutlastAgent()
}

// checking is what has been decided of each entrance's health checks, by its name. It stays so when
// the traffic stops, or the balancer would take the node back.
type checking struct {
	mu      sync.Mutex
	checked map[string][]healthcheck.Port
	// closed are the Services' ports for health checks.
	closed map[string][]conntrack.Entrance
	// refused take no more clients, for as long as the deadline is refusedFor.
	refused    map[string]refusal
	refusedFor time.Time
}

type refusal struct {
	flows []conntrack.Entrance
	// before is the last verdict that saw the clients. The silence since proves nothing.
	before Verdict
}

// failChecks decides what to do at one entrance, and applyChecks does it for all.
func (n *Node) failChecks(ctx context.Context, entrance Entrance, verdict Verdict, deadlines step.Deadlines, removals lbderegister.NodeRemovals) {
	if n.Checks == nil || entrance.RemovedAt.IsZero() || entrance.unlisted || !verdict.Read {
		return
	}
	c := &n.checking
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checked == nil {
		c.checked, c.closed, c.refused = map[string][]healthcheck.Port{}, map[string][]conntrack.Entrance{}, map[string]refusal{}
	}
	if _, refused := c.refused[entrance.Name]; !refused && deadlines.Forced && step.Passed(deadlines.StopBy(refuseAhead)) && verdict.QuietSince.IsZero() && verdict.Busy {
		if flows := tcpFlows(entrance); len(flows) > 0 && n.isServedElsewhere(ctx, entrance, deadlines) {
			c.refused[entrance.Name], c.refusedFor = refusal{flows, verdict}, deadlines.Deadline
		}
	}
	// Some balancers reset the connections of a target that turns unhealthy, but not of one that they have let go of.
	// A HAProxy that drains the node must find it up, or it would move the clients that are bound to it.
	resets := n.ResetsUnhealthy()
	if resets && !slices.Contains(removals.Targeted, entrance.port) || len(entrance.Checkers) > 0 {
		return
	}
	toCheck := c.checked[entrance.Name] == nil && !verdict.lastArrival.IsZero() && n.mayEdit(ctx, entrance)
	toClose := c.closed[entrance.Name] == nil && !resets && entrance.service != nil && entrance.service.HealthCheckPort != 0
	if !toCheck && !toClose && c.checked[entrance.Name] == nil && c.closed[entrance.Name] == nil {
		return
	}
	if !n.isServedElsewhere(ctx, entrance, deadlines) {
		delete(c.checked, entrance.Name)
		delete(c.closed, entrance.Name)
		return
	}
	if toClose {
		c.closed[entrance.Name] = []conntrack.Entrance{{Port: entrance.service.HealthCheckPort}}
	}
	if toCheck {
		paths := kubeproxy.ProbePaths(n.podsBehind(entrance))
		for _, flows := range tcpFlows(entrance) {
			c.checked[entrance.Name] = append(c.checked[entrance.Name], healthcheck.Port{Entrance: flows, ProbePaths: paths, Insiders: entrance.Flows[0].Insiders})
		}
	}
}

func (n *Node) applyChecks(deadlines step.Deadlines, removals lbderegister.NodeRemovals) {
	if n.Checks == nil {
		return
	}
	c := &n.checking
	c.mu.Lock()
	defer c.mu.Unlock()
	if !deadlines.Forced || !deadlines.Deadline.Equal(c.refusedFor) {
		clear(c.refused)
	}
	var wanted healthcheck.Wanted
	if !removals.Other.At.IsZero() && !n.ResetsUnhealthy() {
		wanted.Refused = []conntrack.Entrance{{Port: kubeproxy.HealthPort}}
	}
	for _, name := range slices.Sorted(maps.Keys(c.closed)) {
		wanted.Refused = append(wanted.Refused, c.closed[name]...)
	}
	for _, name := range slices.Sorted(maps.Keys(c.refused)) {
		wanted.Refused = append(wanted.Refused, c.refused[name].flows...)
	}
	if len(c.refused) > 0 {
		pods, _ := n.Pods() // Drain and Ledger see to the error
		for _, pod := range pods {
			wanted.Spared = append(wanted.Spared, kube.PodAddrs(pod)...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.checked)) {
		wanted.Checked = append(wanted.Checked, c.checked[name]...)
	}
	if n.Checks.Want(wanted) && len(c.refused) > 0 {
		n.Notes.Add("refusing new connections in the last seconds, so that the balancer fails over at once, on " + step.List(slices.Sorted(maps.Keys(c.refused))))
	}
}

func (c *checking) beforeRefusal(entrance string) (Verdict, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, refused := c.refused[entrance]
	return r.before, refused
}

func tcpFlows(entrance Entrance) (flows []conntrack.Entrance) {
	for _, watch := range entrance.Flows {
		if watch.Protocol == conntrack.TCP || watch.Protocol == conntrack.AnyProtocol {
			flows = append(flows, watch.Entrance)
		}
	}
	return flows
}

// isServedElsewhere reports whether the balancer of an entrance is known to have another node to send to. It does not block.
func (n *Node) isServedElsewhere(ctx context.Context, entrance Entrance, deadlines step.Deadlines) bool {
	// Any node serves such a Service, and the step check has found one.
	if entrance.service != nil && !entrance.service.Local {
		return true
	}
	// The node fails a Local Service's check by itself once it has no pod of it. A named port may be no pod's.
	here := n.podsBehind(entrance)
	if len(here) == 0 {
		return entrance.service == nil && entrance.podPort == nil
	}
	selector := kubeproxy.SiblingLabels(here[0])
	if entrance.service != nil {
		selector = entrance.service.Selector
	}
	return len(selector) > 0 && n.lookups.get("elsewhere "+entrance.Name, func() (served, final bool) {
		_ = n.EachPod(ctx, here[0].Namespace, selector, func(pod *corev1.Pod) bool {
			// A balancer takes a while to find a new pod healthy.
			since, ready := kube.ReadySince(pod)
			served = ready && pod.DeletionTimestamp == nil && pod.Spec.NodeName != here[0].Spec.NodeName &&
				(since.Before(deadlines.Start) || step.Passed(since.Add(n.HealthyAfter))) && !n.IsExcluded(ctx, pod.Spec.NodeName)
			return !served
		})
		return served, false // that pod may go, or its node leave
	})
}
