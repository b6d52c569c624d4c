package pods

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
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
	// Which host ports are entrances is known only after the search, which may have ended since this pass began.
	if mv.Balancers.Reach(mv.target()).Searching || mv.removals.Searching {
		return "the balancers to be found", nil
	}
	entrances := mv.Entrances.LeadingTo(mv.pod, mv.services, mv.removals)
	if mv.plan.Method == Stay || mv.pod.Spec.HostNetwork && len(mv.services) > 0 {
		// Being not Ready does not close a host port, and its Services may be what sends to it.
		hostPorts := mv.Entrances.LeadingTo(mv.pod, nil, mv.removals)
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

// awaitTraffic waits until nothing more comes from the balancers and Services that the pod has left.
func (mv *move) awaitTraffic(p pass) (string, error) {
	if mv.plan.Method != Stay && !mv.exit.leftServices.IsZero() && mv.exit.recheckDue.Due(recheckInterval) {
		if gap, err := mv.findEndpoints(p, mv.services); err == nil && len(gap.unserved) > 0 {
			if waiting, err := mv.takeBackIfNeeded(p); waiting != "" || err != nil {
				return waiting, err
			}
		}
	}
	if waiting, _ := mv.leaveBalancers(p); waiting != "" {
		return waiting, nil
	}
	if mv.plan.Method != Stay && mv.wasReady && mv.pod.Spec.HostNetwork && len(mv.exit.keptBy) == 0 {
		if waiting := mv.awaitEntrances(p, mv.Entrances.LeadingTo(mv.pod, nil, mv.removals)); waiting != "" {
			return waiting, nil
		}
	}
	entrance := mv.entrance()
	if entrance.RemovedAt.IsZero() && mv.plan.Method == Stay && (mv.verdict.Read || !p.deadlines.Forced || !mv.hasOwnTraffic()) {
		return "", nil
	}
	mv.verdict = mv.Traffic.Judge(entrance)
	mv.detail = mv.verdict.Detail
	wait := mv.trafficLimits(p, entrance)
	waiting, graceEnds := wait.Judge(mv.verdict)
	if !mv.isStillReached() && traffic.ShouldAsk(entrance, mv.verdict, mv.shareEnds(p)) && mv.allowsAsking() {
		mv.Traffic.Ask(entrance)
	}
	if mv.exit.streamsSince = wait.GraceFrom; !graceEnds.IsZero() && mv.verdict.InUse > 0 {
		mv.closePooled(p, entrance, graceEnds)
	}
	return waiting, nil
}

func (mv *move) allowsAsking() bool {
	return mv.boolAnnotation(traffic.EditAnnotation, traffic.AllowsAsking(mv.pod.Annotations)) && !mv.undoing
}

// trafficLimits fits the wait into the pod's share of the drain's time.
func (mv *move) trafficLimits(p pass, entrance traffic.Entrance) traffic.PodWait {
	_, ownGrace := mv.pod.Annotations[StreamGraceAnnotation]
	end := mv.shareEnds(p)
	wait := traffic.PodWait{StreamGrace: mv.streamGrace(), OwnGrace: ownGrace || mv.undoing, GraceFrom: mv.exit.streamsSince, RequestsBy: end}
	if entrance.RemovedAt.IsZero() || mv.isStillReached() && step.Passed(entrance.RemovedAt.Add(entrance.Settle)) {
		wait.StillReachedSince = p.deadlines.Start
	}
	if mv.queued(p) > 0 {
		wait.GraceBy = end
	}
	if mv.plan.Method != Stay && !mv.undoing {
		wait.LateBy = end
	} else if mv.plan.Method == Stay && !p.deadlines.Forced {
		wait.RequestsBy = p.deadlines.Start // it is not going to stop
	}
	return wait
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
	name, pool := mv.name, mv.Traffic.ClosePooled(ctx, entrance, time.Now().Add(time.Until(streamsEnd)/2))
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
		mv.stopClosing = nil
	}
}

// closeIdle is for a pod that goes down with the machine. No SIGTERM will end its idle connections, and their clients
// would hang on a dead machine.
func (mv *move) closeIdle(p pass) (string, error) {
	if entrance := mv.entrance(); p.deadlines.Forced && !entrance.RemovedAt.IsZero() {
		if _, _, err := mv.Traffic.Close(p, []traffic.Entrance{entrance}, disconnect.IdleFlows); err != nil {
			mv.Notes.Add(fmt.Sprintf("the idle connections of %s are left open: %v", mv.name, err))
		}
	}
	return "", nil
}

// turnAwayNewClients skips a host-network pod: its address is the node's, which has its own checks.
func (mv *move) turnAwayNewClients() {
	mv.exit.begun = mv.exit.begun || !mv.pod.Spec.HostNetwork
}

func (mv *move) entrance() traffic.Entrance {
	entrance := traffic.PodEntrance(mv.pod, mv.services)
	entrance.IgnoreFrom = mv.peerAddrs()
	entrance.RemovedAt = slices.MaxFunc([]time.Time{mv.exit.leftServices, mv.exit.leftBalancers}, time.Time.Compare)
	if entrance.RemovedAt.IsZero() {
		entrance.RemovedAt = mv.terminatingAt
	}
	if entrance.RemovedAt.IsZero() {
		return entrance
	}
	entrance.Settle, entrance.Checkers = mv.settle(), mv.Balancers.PodCheckers(mv.target())
	// Such a pod leaves its Services only after the node's ports have drained, and then has no client left.
	onlyLocal := mv.exit.wasSilent && mv.verdict.OnlyLocal && mv.verdict.Unseen == "" && entrance.Settle == traffic.KubeProxySettle
	if mv.exit.unused || onlyLocal {
		entrance.Settle = unusedSettle
	}
	return entrance
}

// unusedSettle is for a pod that the table shows no client of, if it is waited for after all else.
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
	if reach.Unsure || !reach.Direct && kubeproxy.LooksLikeTarget(mv.pod, mv.services) {
		return max(settle, mv.UnknownSettle)
	}
	return settle
}
