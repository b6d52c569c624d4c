package pods

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// awaitNodeEntrances keeps a pod in place while balancers reach it through this node alone. Even
// taking it out of a Local Service would fail the node's health check, and an NLB resets on that.
func (mv *move) awaitNodeEntrances(p pass) (string, error) {
	if !mv.wasReady {
		return "", nil
	}
	// Which host ports are entrances is known only then.
	if mv.Balancers.Reach(mv.target()).Searching {
		return "the balancers to be found", nil
	}
	entrances := mv.NodeEntrances(mv.pod, mv.services)
	if mv.plan.Method == Stay || mv.pod.Spec.HostNetwork && len(mv.services) > 0 {
		// Being not Ready does not close a host port, and its Services may be what sends to it.
		hostPorts := mv.NodeEntrances(mv.pod, nil)
		entrances = slices.DeleteFunc(entrances, func(entrance traffic.Entrance) bool {
			return slices.ContainsFunc(hostPorts, func(port traffic.Entrance) bool { return port.Name == entrance.Name })
		})
	}
	return mv.awaitEntrances(p, entrances), nil
}

func (mv *move) awaitEntrances(p pass, entrances []traffic.Entrance) (waiting string) {
	for _, entrance := range entrances {
		if mv.undoing && entrance.RemovedAt.IsZero() {
			continue
		}
		entrance.DrainedAt = p.deadlines.DrainedAt
		verdict := mv.Traffic.Judge(entrance)
		if !verdict.Drained && (verdict.QuietSince.IsZero() || !step.Passed(verdict.QuietSince.Add(mv.streamGrace()))) {
			mv.detail = verdict.Detail
			return "the entrance " + entrance.Name + " to drain"
		}
		if !verdict.Drained {
			mv.exit.streamsSince = verdict.QuietSince
		}
	}
	return ""
}

func (mv *move) checkBalancers(p pass) (string, error) {
	if !mv.pod.Spec.HostNetwork && mv.Balancers.Reach(mv.target()).Searching {
		return "the balancers to be found", nil
	}
	return mv.Balancers.CheckPod(mv.target(), p.deadlines), nil
}

// leaveBalancers takes the pod out of those that reach it directly, unless no other pod could take its traffic.
func (mv *move) leaveBalancers(pass) (string, error) {
	if len(mv.services) > 0 && len(mv.facts.Unserved) == len(mv.services) && mv.exit.leftBalancers.IsZero() {
		return "", nil
	}
	mv.turnAwayNewClients()
	if reach := mv.Balancers.Reach(mv.target()); !reach.Direct || reach.ControllerOnly && mv.exit.leftServices.IsZero() {
		return "", nil
	} else if reach.ControllerOnly && len(mv.exit.keptBy) > 0 {
		return "", nil // its controller will not see it leave
	}
	at, waiting := mv.Balancers.RemovePod(mv.target())
	if waiting == "" {
		mv.exit.leftBalancers = at
	}
	return waiting, nil
}

// awaitQuiet waits until nothing more comes from the balancers and Services that the pod has left.
func (mv *move) awaitQuiet(p pass) (string, error) {
	if mv.plan.Method != Stay && !mv.exit.leftServices.IsZero() && mv.exit.recheckDue.Due(recheckInterval) {
		if gap, err := mv.findEndpoints(p, p); err == nil && len(gap.unserved) > 0 {
			if waiting, err := mv.takeBackIfNeeded(p); waiting != "" || err != nil {
				return waiting, err
			}
		}
	}
	if waiting, _ := mv.leaveBalancers(p); waiting != "" {
		return waiting, nil
	}
	if mv.plan.Method != Stay && mv.wasReady && mv.pod.Spec.HostNetwork && len(mv.exit.keptBy) == 0 {
		if waiting := mv.awaitEntrances(p, mv.NodeEntrances(mv.pod, nil)); waiting != "" {
			return waiting, nil
		}
	}
	entrance := mv.entrance()
	if entrance.RemovedAt.IsZero() && mv.plan.Method == Stay && (mv.verdict.Read || !p.deadlines.Forced || !mv.hasOwnTraffic()) {
		return "", nil
	}
	mv.verdict = mv.Traffic.Judge(entrance)
	mv.detail = mv.verdict.Detail
	switch verdict := mv.verdict; {
	case !verdict.Read:
		return "a first reading", nil
	case verdict.Drained:
		return "", nil
	case entrance.RemovedAt.IsZero(), mv.isStillReached() && step.Passed(entrance.RemovedAt.Add(entrance.Settle)):
		return mv.awaitRequests(p, mv.deadlines.Start), nil
	case verdict.Late > 0 && mv.plan.Method != Stay && !mv.undoing && step.Passed(mv.shareEnds(p)):
		return "", nil // nothing that the drain may do would stop that sender
	case verdict.QuietSince.IsZero():
		return verdict.Waiting, nil
	}
	return mv.awaitOpenConnections(p, entrance), nil
}

// isStillReached is true where clients go on coming however long the pod waits: a Service keeps it,
// or it has only headless ones, whose clients keep the address that they have looked up.
func (mv *move) isStillReached() bool {
	if len(mv.services) == 0 {
		return false
	}
	proxied := slices.ContainsFunc(mv.services, func(s *kubeproxy.Service) bool { return !s.Headless })
	return mv.exit.leftServices.IsZero() || len(reachedThrough(mv.exit.keptBy)) > 0 || !proxied && mv.settle() == traffic.KubeProxySettle
}

// recheckInterval paces the looks at the other endpoints of a pod that has left its Services.
const recheckInterval = 2 * time.Second

// awaitOpenConnections gives kept-alive connections, which never end by themselves, the stream grace.
func (mv *move) awaitOpenConnections(p pass, entrance traffic.Entrance) (waiting string) {
	verdict := mv.verdict
	if mv.exit.streamsSince.IsZero() {
		mv.exit.streamsSince = verdict.QuietSince
	}
	end := mv.exit.streamsSince.Add(mv.streamGrace())
	// Requests that came through a Service after the node's entrance fell quiet get their time too.
	if floor := verdict.QuietSince.Add(min(mv.streamGrace(), 5*time.Second)); end.Before(floor) {
		end = floor
	}
	if step.Passed(end) || mv.queued(p) > 0 && step.Passed(mv.shareEnds(p)) {
		return mv.awaitRequests(p, mv.exit.streamsSince)
	}
	if verdict.InUse > 0 {
		mv.closePooled(p, entrance, end)
	}
	return verdict.Waiting
}

// awaitRequests gives one request or download the time that the drain has, unless the pod sets a stream grace.
func (mv *move) awaitRequests(p pass, since time.Time) (waiting string) {
	end := mv.shareEnds(p)
	if _, set := mv.pod.Annotations[StreamGraceAnnotation]; (set || mv.undoing) && since.Add(mv.streamGrace()).Before(end) {
		end = since.Add(mv.streamGrace())
	}
	if mv.verdict.Ongoing == 0 || step.Passed(end) || mv.plan.Method == Stay && !p.deadlines.Forced {
		return ""
	}
	return "a long request or download to end"
}

// closePooled ends pooled connections between two requests, in the second half of the stream grace.
// Packet counts cannot tell that from the middle of a transaction, so the pod must ask for it.
func (mv *move) closePooled(p pass, entrance traffic.Entrance, streamsEnd time.Time) {
	if mv.stopClosing != nil || !p.deadlines.Forced || !mv.boolAnnotation(ClosePooledAnnotation, false) {
		return
	}
	if mv.stopBy(p).Before(streamsEnd) {
		streamsEnd = mv.stopBy(p)
	}
	ctx, stop := context.WithDeadline(mv.ctx, streamsEnd)
	mv.stopClosing = stop
	name, pool := mv.name, mv.ClosePooled(ctx, entrance, time.Now().Add(time.Until(streamsEnd)/2))
	mv.poolClosed = pool.Closed
	context.AfterFunc(ctx, func() {
		if closed, err := pool.Closed(); err != nil {
			mv.Notes.Add(fmt.Sprintf("the pooled connections of %s are left to the application: %v", name, err))
		} else if closed > 0 {
			mv.Log.Info("closed pooled connections between requests", "pod", name, "connections", closed)
		}
	})
}

func (mv *move) endClosing() {
	if mv.stopClosing != nil {
		mv.stopClosing()
	}
}

// closeIdle is for a pod that goes down with the machine. No SIGTERM will end its idle connections, and their clients
// would hang on a dead machine.
func (mv *move) closeIdle(p pass) (string, error) {
	if entrance := mv.entrance(); p.deadlines.Forced && !entrance.RemovedAt.IsZero() {
		if _, err := mv.Traffic.Close(p, []traffic.Entrance{entrance}, disconnect.IdleFlows); err != nil {
			mv.Notes.Add(fmt.Sprintf("the idle connections of %s are left open: %v", mv.name, err))
		}
	}
	return "", nil
}

// turnAwayNewClients leaves the node's own address alone: when that leaves is for the node's checks to say.
func (mv *move) turnAwayNewClients() {
	mv.exit.begun = mv.exit.begun || !mv.pod.Spec.HostNetwork
}

func (mv *move) entrance() traffic.Entrance {
	entrance := traffic.Entrance{Name: "pod " + mv.name, Flows: kubeproxy.PodFlows(mv.pod, mv.services), IgnoreFrom: mv.peerAddrs()}
	entrance.RemovedAt = slices.MaxFunc([]time.Time{mv.exit.leftServices, mv.exit.leftBalancers}, time.Time.Compare)
	if entrance.RemovedAt.IsZero() {
		entrance.RemovedAt = mv.terminatingAt
	}
	if entrance.RemovedAt.IsZero() {
		return entrance
	}
	entrance.Settle, entrance.Checkers = mv.settle(), mv.Balancers.PodCheckers(mv.target())
	if mv.exit.unused {
		entrance.Settle = unusedSettle
	}
	return entrance
}

// unusedSettle is for a pod that stays, and that the table shows no client of. Nearly every node has
// one, and it is waited for after all the others.
const unusedSettle = 2 * time.Second

// peerAddrs are those whose connections last as long as the pod: the other members of its
// StatefulSet, and for a pod that stays the pods that stay with it.
func (mv *move) peerAddrs() (addrs []netip.Addr) {
	var peers []*corev1.Pod
	if w := mv.workload; w.statefulSet != nil && w.siblings != nil {
		peers, _ = w.siblings.Items()
	}
	for _, peer := range peers {
		if !peer.Spec.HostNetwork {
			addrs = append(addrs, kube.PodAddrs(peer)...)
		}
	}
	if mv.plan.Method == Stay {
		addrs = append(addrs, mv.lastView().staying...)
	}
	return addrs
}

func (mv *move) streamGrace() time.Duration {
	return mv.durationAnnotation(StreamGraceAnnotation, mv.Settings.StreamGrace)
}

// settle is the longest that anything may go on sending to the pod once it has been taken out.
func (mv *move) settle() time.Duration {
	reach := mv.Balancers.Reach(mv.target())
	settle := max(reach.Settle, traffic.KubeProxySettle)
	if reach.Unsure || !reach.Direct && LooksLikeTarget(mv.pod, mv.services) {
		return max(settle, mv.UnknownSettle)
	}
	return settle
}

// LooksLikeTarget finds the traces that controllers leave when a balancer reaches a pod directly.
func LooksLikeTarget(pod *corev1.Pod, services []*kubeproxy.Service) bool {
	return slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return strings.HasPrefix(string(gate.ConditionType), "target-health.elbv2.k8s.aws/") ||
			strings.HasPrefix(string(gate.ConditionType), "target-health.eks.amazonaws.com/") ||
			gate.ConditionType == "cloud.google.com/load-balancer-neg-ready"
	}) || slices.ContainsFunc(services, func(service *kubeproxy.Service) bool {
		return service.Annotations[kubeproxy.NEGAnnotation] != ""
	})
}
