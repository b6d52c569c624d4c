package pods

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// view is what the last pass found, for other goroutines to read.
type view struct {
	planned    bool
	successors map[string]Successor
	// leaving are the addresses of the pods that are to get no new clients, and staying of those that stay.
	leaving, staying []netip.Addr
	// stopped and running are the ledger's entries.
	stopped, running []ledger.Entry
}

// Successor says whether a Service that has a Ready pod on this node will have one on another.
type Successor struct {
	// Coming means that a replacement is starting.
	Coming bool
	// ReadySince is when the first pod elsewhere became Ready. Zero means that none is known.
	ReadySince time.Time
	// None means that the Service's pods here are the only ones, and cannot be replaced first.
	None bool
}

func (m *Mover) lastView() view {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view
}

// AwaitSuccessors says what the node must wait for before it leaves the balancers of its Local
// Services, which use only the nodes that have a pod. For the targeted ports, the balancer itself
// says when another node is healthy. Any goroutine may call it.
func (m *Mover) AwaitSuccessors(targeted []uint16) (waiting string) {
	services, err := m.Services()
	pods, podsErr := m.Pods.Items()
	if errors.Is(err, kube.ErrNotListed) || errors.Is(podsErr, kube.ErrNotListed) {
		return "the list of pods and Services"
	}
	view := m.lastView()
	for _, service := range services {
		selected := func(pod *corev1.Pod) bool { return pod.Namespace == service.Namespace && service.Selects(pod.Labels) }
		if !service.Local || len(service.Entrances) == 0 || !slices.ContainsFunc(pods, selected) {
			continue
		}
		unseen := slices.ContainsFunc(service.Entrances, func(e kubeproxy.Entrance) bool { return !slices.Contains(targeted, e.Port) })
		switch successor := view.successors[service.Key()]; {
		case !view.planned || successor.Coming:
			return "a pod of " + service.Key() + " on another node"
		case unseen && !step.Passed(successor.ReadySince.Add(m.HealthyAfter)):
			return "the balancer of " + service.Key() + " to find its new node healthy"
		}
	}
	return ""
}

// NoEndpointElsewhere returns the node's ports of the Local Services that no other node will serve
// until their pods here have gone. Any goroutine may call it.
func (m *Mover) NoEndpointElsewhere() (ports []uint16) {
	services, _ := m.Services()
	successors := m.lastView().successors
	for _, service := range services {
		if service.Local && successors[service.Key()].None {
			for _, entrance := range service.Entrances {
				ports = append(ports, entrance.Port)
			}
		}
	}
	return ports
}

// IsLeaving reports whether the pod with this address should get no new clients.
// Any goroutine may call it.
func (m *Mover) IsLeaving(addr netip.Addr) bool {
	return slices.Contains(m.lastView().leaving, addr)
}

func (m *Mover) publish() {
	next := view{planned: true, successors: map[string]Successor{}}
	for _, mv := range m.moves {
		next.planned = next.planned && mv.phase != planning
		if mv.exit.begun && !mv.gone {
			next.leaving = append(next.leaving, mv.target().Addrs...)
		}
		if mv.plan.Method == Stay && !mv.isStopping() && !mv.pod.Spec.HostNetwork {
			next.staying = append(next.staying, mv.target().Addrs...)
		}
		if entry := mv.entry(); mv.isStopping() || mv.phase == done && m.deadlines.Forced {
			next.stopped = append(next.stopped, entry)
		} else {
			next.running = append(next.running, entry)
		}
		if m.deadlines.ByOthers && mv.wasReady && !mv.relieved && mv.phase != done {
			for _, service := range only(mv.services, isLocal) {
				next.successors[service.Key()] = Successor{Coming: true}
			}
		}
		if !mv.wasReady || mv.workload.siblings == nil {
			continue
		}
		for _, service := range mv.services {
			next.successors[service.Key()] = better(mv.successor(service), next.successors[service.Key()])
		}
	}
	slices.SortFunc(next.leaving, netip.Addr.Compare)
	slices.SortFunc(next.staying, netip.Addr.Compare)
	ledger.Sort(next.stopped)
	m.mu.Lock()
	same := m.view.planned == next.planned && maps.Equal(m.view.successors, next.successors) && slices.Equal(m.view.leaving, next.leaving)
	m.view = next
	m.mu.Unlock()
	if !same {
		m.Changed()
	}
}

func (mv *move) successor(service *kubeproxy.Service) (successor Successor) {
	elsewhere, err := mv.workload.readyElsewhere()
	for _, pod := range elsewhere {
		if since, _ := kube.ReadySince(pod); service.Selects(pod.Labels) && (successor.ReadySince.IsZero() || since.Before(successor.ReadySince)) {
			successor.ReadySince = since
		}
	}
	if successor.ReadySince.IsZero() {
		replaced := mv.plan.Method == ReplaceFirst && mv.unreplaced.kind == noObstacle && !mv.scaledToZero()
		successor.Coming = err != nil || replaced && mv.replacementWouldJoin(service)
		successor.None = !successor.Coming
	}
	return successor
}

// replacementWouldJoin is false for a Service that selects on a label which the pod gained as it ran, such as a leader's.
func (mv *move) replacementWouldJoin(service *kubeproxy.Service) bool {
	labels := without(mv.workload.template.Labels)
	maps.Copy(labels, mv.workload.replicaSet.Spec.Template.Labels)
	return service.Selects(labels)
}

// better chooses, of two workloads behind one Service, the one that serves it sooner from another node.
func better(a, b Successor) Successor {
	switch {
	case !b.ReadySince.IsZero() && (a.ReadySince.IsZero() || b.ReadySince.Before(a.ReadySince)):
		return b
	case a.None && b.Coming:
		return b
	}
	return a
}

// Progress lists the pods that go, and those that stay and are still waited for. It never waits
// for a pass, which may be stuck in a call: ok is false while one runs.
func (m *Mover) Progress() (all []api.PodProgress, ok bool) {
	if !m.working.TryLock() {
		return nil, false
	}
	defer m.working.Unlock()
	for _, mv := range m.moves {
		if mv.plan.Method != Stay || mv.phase != done {
			all = append(all, api.PodProgress{Namespace: mv.pod.Namespace, Name: mv.pod.Name, Method: string(mv.plan.Method), Waiting: mv.waiting})
		}
	}
	return all, true
}
