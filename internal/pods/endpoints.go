package pods

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// gap is what a pod's Services would lack without it.
type gap struct {
	unserved []*kubeproxy.Service
	// coming names one of those that has another pod on its way.
	coming string
}

// findEndpoints asks the API server, for each Service by itself: a Ready sibling is no help to one
// that selects only the leader.
func (mv *move) findEndpoints(ctx context.Context, services []*kubeproxy.Service) (g gap, err error) {
	for _, service := range services {
		if needsNoSuccessor(service) {
			continue
		}
		served, coming, err := mv.otherEndpoint(ctx, service)
		if err != nil {
			return gap{}, err
		}
		if coming && !served {
			g.coming = service.Name
		}
		if !served {
			g.unserved = append(g.unserved, service)
		}
	}
	if mv.facts.Unserved = nil; !mv.scaledToZero() {
		mv.facts.Unserved = namesOf(g.unserved)
	}
	return g, nil
}

// otherEndpoint reads only as many pods as it takes to answer, and first the one that answered last time.
func (mv *move) otherEndpoint(ctx context.Context, service *kubeproxy.Service) (served, coming bool, err error) {
	visit := func(pod *corev1.Pod) bool {
		_, promised := mv.promised.Load(pod.UID)
		switch here := pod.Spec.NodeName == mv.Node; {
		case pod.UID == mv.pod.UID || !service.Selects(pod.Labels):
		case kube.IsReady(pod) && !here:
			served = true
			mv.readyPodOf.Store(service.Key(), pod.Name)
		case here && mv.plan.Method == Stay:
		case kube.IsReady(pod) && !promised:
			served = true // if that pod is the last one later, the ledger reports it then
		case here:
			coming = coming || promised && mv.plan.Pinned == ""
		default:
			coming = coming || isStarting(pod) && pod.CreationTimestamp.After(mv.deadlines.Start.Add(-time.Second))
		}
		return !served
	}
	if name, known := mv.readyPodOf.Load(service.Key()); known {
		pod, err := mv.Client.Pods.Get(ctx, service.Namespace, name.(string))
		if err != nil && !apierrors.IsNotFound(err) {
			return false, false, err
		}
		if err == nil && !visit(pod) {
			return true, false, nil
		}
	}
	query := kube.Query{Namespace: service.Namespace, Labels: labels.Set(service.Selector).String(), Few: true}
	err = mv.Client.Pods.Each(ctx, query, visit)
	return served, coming, err
}

func isStarting(pod *corev1.Pod) bool {
	_, unschedulable := whyUnschedulable(pod)
	return pod.DeletionTimestamp == nil && !kube.IsFinished(pod) && !unschedulable && !isStandby(pod, standbyAfter)
}

// confirmWithin is short because the machine is waiting. If time runs out, the earlier answer stands.
const confirmWithin = time.Second

// Confirm looks once more at the Services of the pods that have stopped, and at what a reboot would do
// to those that stay. A pod elsewhere can be lost while the node waits for its traffic.
func (m *Mover) Confirm(ctx context.Context) {
	if !m.working.TryLock() {
		return
	}
	defer m.working.Unlock()
	ctx, cancel := context.WithTimeout(ctx, confirmWithin)
	defer cancel()
	var all errgroup.Group
	all.SetLimit(parallelWorkloads)
	for _, mv := range m.moves {
		if mv.needsClearing(pass{Context: ctx, deadlines: m.deadlines}) {
			all.Go(func() error { return mv.confirmReboot(ctx) })
		} else if left := !mv.exit.leftServices.IsZero() || !mv.terminatingAt.IsZero() && mv.wasReady; left && len(mv.facts.Unserved) == 0 {
			all.Go(func() error {
				_, err := mv.findEndpoints(ctx, mv.services)
				return err
			})
		}
	}
	_ = all.Wait()
	m.publish()
}
