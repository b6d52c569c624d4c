// Package pods moves a node's pods off it. phase.go has the phases that each pod goes through.
package pods

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// parallelWorkloads bounds the calls in flight to the API server.
const parallelWorkloads = 16

// Balancers is what a move needs of the balancers that reach pods directly.
type Balancers interface {
	Reach(pod lbderegister.Pod) lbderegister.Reach
	AwaitHealthy(pod lbderegister.Pod, others []lbderegister.Pod, need int) (group string)
	CheckPod(pod lbderegister.Pod, deadlines step.Deadlines) (waiting string)
	RemovePod(pod lbderegister.Pod) (at time.Time, waiting string)
	PodCheckers(pod lbderegister.Pod) []netip.Addr
	RestorePod(pod lbderegister.Pod)
	ForgetPod(pod lbderegister.Pod)
}

// Options are what a Mover works with.
type Options struct {
	Client *kube.Client
	// Namespace is where agents keep their Leases.
	Node, Namespace string
	Pods            *kube.Cache[corev1.Pod]
	Services        func() (kubeproxy.Services, error)
	Settings        config.Pods
	// UnknownSettle is the settle time of a balancer that is suspected and cannot be asked.
	UnknownSettle time.Duration
	// HealthyAfter is how long such a balancer takes to use a node that has gained a Local endpoint.
	HealthyAfter time.Duration
	Balancers    Balancers
	Traffic      *traffic.Watcher
	Entrances    *traffic.Node
	// HasVolumes reports whether the Node lists any attached volume.
	HasVolumes func() bool
	// KubeletStopsPods is true in a shutdown that kubelet answers too.
	KubeletStopsPods func() bool
	// KubeletStopsAt is when it would then send a pod SIGTERM.
	KubeletStopsAt func(*corev1.Pod) time.Time
	// HookVerdict returns the preStop hook's last verdict on a pod's traffic, and false if the pod has no hook.
	HookVerdict func(*corev1.Pod) (traffic.Verdict, bool)
	Choices     func() Choices
	// Warn puts a warning Event on a pod.
	Warn    func(pod *corev1.Pod, reason, message string)
	Notes   *step.Notes
	Log     *slog.Logger
	Changed func()
}

// Mover moves the pods of one drain. Its steps may overlap: one that ran out of time can still be
// returning when the next starts.
type Mover struct {
	Options
	ctx      context.Context
	policies policies
	// promised has the UIDs of the pods that were allowed to go down, though they may still be Ready.
	promised sync.Map
	// readyPodOf has, by Service, the name of a pod that was Ready on another node.
	readyPodOf sync.Map
	// locked has the names of the Leases that this agent holds or is taking.
	locked   sync.Map
	leases   *kube.LeaseHolder
	renewing sync.Once
	volumes  volumeWait

	// working guards the moves and the workloads for the length of a pass.
	working   sync.Mutex
	moves     map[types.UID]*move
	workloads map[string]*workload
	// deadlines and removals are those of the latest pass.
	deadlines step.Deadlines
	removals  lbderegister.NodeRemovals
	// undoing limits the work to the pods that are detached.
	undoing bool

	mu   sync.Mutex
	view view
	// starting has the pods whose replacements are starting.
	starting map[*move]bool
}

// NewMover makes no call until a step needs one. Its watches end with ctx.
func NewMover(ctx context.Context, options Options) *Mover {
	leases := &kube.LeaseHolder{API: options.Client.Leases, Namespace: options.Namespace, Identity: options.Node, Duration: staleAfter}
	return &Mover{Options: options, ctx: ctx, leases: leases, moves: map[types.UID]*move{}, workloads: map[string]*workload{}, starting: map[*move]bool{}}
}

// Move advances every pod as far as it can go, and is done when none is left to wait for.
func (m *Mover) Move(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer {
	m.working.Lock()
	defer m.working.Unlock()
	m.removals = removals
	m.KeepMarks()
	return m.advance(ctx, deadlines)
}

func waitingFor(err error) step.Answer {
	if errors.Is(err, kube.ErrNotListed) {
		return step.Waiting("the list of pods and Services")
	}
	return step.WaitingForAPI(err)
}

func (m *Mover) advance(ctx context.Context, deadlines step.Deadlines) step.Answer {
	if err := m.survey(deadlines); err != nil {
		return waitingFor(err)
	}
	p := pass{Context: ctx, deadlines: deadlines}
	for _, mv := range m.moves {
		if mv.phase != done && mv.plan.Method != Stay {
			if p.leavingLeft = true; mv.disruption.refusedBy != "" && !mv.isStopping() {
				p.refused++
			}
			p.ordinaryLeft = p.ordinaryLeft || !mv.goesLast() && !mv.isProtected() && !mv.downUntilNodeReturns(deadlines)
		}
	}
	// A workload's pods share state and go in turn. Workloads do not wait for each other.
	var all errgroup.Group
	all.SetLimit(parallelWorkloads)
	for _, w := range m.workloads {
		all.Go(func() error {
			for _, mv := range w.moves {
				mv.advance(p)
			}
			return nil
		})
	}
	_ = all.Wait() // no goroutine returns an error
	m.publish()
	return m.answer()
}

// survey brings the moves in line with the pods that are on the node now.
func (m *Mover) survey(deadlines step.Deadlines) error {
	pods, err := m.Pods.Items()
	if err != nil {
		return err
	}
	if m.undoing {
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isDetached(pod) })
	}
	replan := !deadlines.SameKind(m.deadlines)
	m.deadlines = deadlines
	for _, mv := range m.moves {
		mv.gone = true
	}
	for _, pod := range pods {
		mv := m.moves[pod.UID]
		if mv == nil {
			if mv, err = m.add(pod, deadlines); err != nil {
				return err
			}
		}
		mv.pod, mv.gone = pod, false
		// A pod can join a Service in mid-drain, as one does that becomes the leader.
		if labels := LabelsBefore(pod); !mv.isStopping() && !maps.Equal(labels, mv.labels) {
			services, _ := m.Services() // they were there when the pod was added
			mv.labels, mv.services = labels, services.Selecting(pod.Namespace, labels)
			mayResume := mv.phase != done || deadlines.Forced && !m.undoing
			if mv.plan.Method == Stay && mv.exit.leftServices.IsZero() && mayResume {
				mv.startOver()
			}
		}
		if replan && !m.undoing && !mv.isStopping() && (mv.plan.Method == Stay || deadlines.Alone || !mv.exit.begun && !isDetached(pod)) {
			// A later trigger has said more of what becomes of the machine.
			mv.planAfresh(deadlines)
		}
	}
	for _, mv := range m.moves {
		if m.undoing && mv.gone {
			mv.phase = done
			mv.endClosing()
		} else if mv.phase == done && mv.plan.Method == Stay && mv.isStopping() {
			mv.watchStop()
		}
	}
	return nil
}

func (m *Mover) add(pod *corev1.Pod, deadlines step.Deadlines) (*move, error) {
	services, err := m.Services()
	if err != nil {
		return nil, err
	}
	mv := &move{Mover: m, pod: pod, name: pod.Namespace + "/" + pod.Name, workloadName: kube.WorkloadOf(pod), labels: LabelsBefore(pod)}
	mv.services = services.Selecting(pod.Namespace, mv.labels)
	mv.workload = m.workloadOf(pod)
	mv.cameBack = whyStays(pod, deadlines) == noReasonToStay && mv.workload.keepsComingBack()
	mv.planAfresh(deadlines)
	mv.wasReady, mv.startTakes = mv.serves(), timeToStart(pod)
	if mv.wasBroken = !mv.wasReady && !mv.isStopping(); mv.isStopping() {
		// kubelet or another tool may have been quicker than the list. Any other pod that is stopping
		// has nothing to do with this node's leaving.
		mv.wasReady = (m.KubeletStopsPods() || deadlines.ExternalEvictor) && !isDetached(pod) && !isMarkedNotReady(pod) && stoppedSince(pod, deadlines.Start)
		mv.facts.Undisturbed = !mv.wasReady
	}
	mv.resume()
	mv.workload.add(mv)
	m.moves[pod.UID] = mv
	return mv, nil
}

func stoppedSince(pod *corev1.Pod, start time.Time) bool {
	at, _ := kube.ReadySince(pod)
	if due, grace := pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds; due != nil && grace != nil {
		at = due.Add(-seconds(*grace))
	}
	return at.After(start.Add(-3 * time.Second))
}

// resume takes up a move from what an earlier run of the agent wrote on the pod.
func (mv *move) resume() {
	marked := isMarkedNotReady(mv.pod) && !kube.IsReady(mv.pod)
	if marked || isRelabelled(mv.pod) {
		mv.exit = exit{byReadiness: marked && !isRelabelled(mv.pod), leftServices: time.Now()}
		mv.turnAwayNewClients()
		if !isRelabelled(mv.pod) {
			mv.exit.keptBy = only(mv.services, ignoresReadiness)
			mv.facts.WhyInServices, mv.facts.InServicesFix = notByReadiness, notByReadinessFix
		}
		mv.released = isDetached(mv.pod)
	} else if isDetached(mv.pod) {
		mv.takeSlot(math.MaxInt)
	}
}

func (m *Mover) answer() step.Answer {
	var waits, details []string
	moved := 0
	for _, mv := range m.moves {
		switch {
		case mv.phase != done:
			waits = append(waits, fmt.Sprintf("%s (%s)", mv.name, mv.waiting))
			if mv.detail != "" {
				details = append(details, mv.name+": "+mv.detail)
			}
		case mv.isEvicted():
			moved++
		}
	}
	if len(waits) == 0 {
		return step.Done(step.Count(moved, "pod") + " moved")
	}
	slices.Sort(waits)
	slices.Sort(details)
	return step.Waiting(step.List(waits)).With(step.List(details))
}
