package pods

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/step"
)

// view is what the last pass found, for other goroutines to read.
type view struct {
	planned    bool
	successors map[string]Successor
	leaving    []netip.Addr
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

// Hopeless reports whether a port of the node belongs to a Local Service that no other node will
// serve until its pods here have gone. Any goroutine may call it.
func (m *Mover) Hopeless(port uint16) bool {
	services, _ := m.Services()
	return slices.ContainsFunc(services, func(service *kubeproxy.Service) bool {
		return service.Local && m.lastView().successors[service.Key()].None &&
			slices.ContainsFunc(service.Entrances, func(e kubeproxy.Entrance) bool { return e.Port == port })
	})
}

// IsLeaving reports whether the pod with this address should get no new clients.
// Any goroutine may call it.
func (m *Mover) IsLeaving(addr netip.Addr) bool {
	return slices.Contains(m.lastView().leaving, addr)
}

func (m *Mover) publish() {
	next := view{planned: true, successors: map[string]Successor{}}
	for _, mv := range m.moves {
		next.planned = next.planned && (mv.planned || mv.done)
		if mv.leaving && !mv.gone && !mv.givenBack {
			next.leaving = append(next.leaving, mv.target().Addrs...)
		}
		successor, ok := mv.successor()
		if !ok {
			continue
		}
		for _, service := range mv.services {
			next.successors[service.Key()] = better(successor, next.successors[service.Key()])
		}
	}
	slices.SortFunc(next.leaving, netip.Addr.Compare)
	m.mu.Lock()
	same := reflect.DeepEqual(m.view, next)
	m.view = next
	m.mu.Unlock()
	if !same {
		m.Changed()
	}
}

func (mv *move) successor() (successor Successor, ok bool) {
	if !mv.wasReady || mv.workload.siblings == nil {
		return Successor{}, false
	}
	elsewhere, err := mv.workload.readyElsewhere()
	for _, pod := range elsewhere {
		if since := readySince(pod); successor.ReadySince.IsZero() || since.Before(successor.ReadySince) {
			successor.ReadySince = since
		}
	}
	if successor.ReadySince.IsZero() {
		successor.Coming = err != nil || mv.plan.Method == ReplaceFirst && mv.unreplaced == "" && mv.workload.replicas() > 0
		successor.None = !successor.Coming
	}
	return successor, true
}

// better returns the more hopeful of two workloads behind one Service.
func better(a, b Successor) Successor {
	switch {
	case !b.ReadySince.IsZero() && (a.ReadySince.IsZero() || b.ReadySince.Before(a.ReadySince)):
		return b
	case a.None && b.Coming:
		return b
	}
	return a
}
