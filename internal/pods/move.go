package pods

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/step"
)

// stage returns what the pod is waiting for, or nothing once it may go on to the next.
type stage func(*move, pass) (waiting string, err error)

// stagesToLeave is the way of a pod off the node. Each stage passes at once where it does not apply.
var stagesToLeave = []stage{
	(*move).replace,
	(*move).awaitTurn,
	(*move).awaitNodeEntrances,
	(*move).checkBalancers,
	(*move).testBudget,
	(*move).keepStickyClients,
	(*move).retestBudget,
	(*move).leaveServices,
	(*move).awaitQuiet,
	(*move).evict,
}

// stagesToStay is for a pod that stays, and that a balancer may still be sending to.
var stagesToStay = []stage{
	(*move).checkBalancers,
	(*move).keepStickyClients,
	(*move).awaitQuiet,
	(*move).closeIdle,
}

// pass is one run of the step.
type pass struct {
	context.Context
	budget step.Budget
	// ordinaryLeft is true while the pods that go last have others to wait for.
	ordinaryLeft bool
}

// move is one pod on its way.
type move struct {
	*Mover
	workload *workload
	pod      *corev1.Pod
	name     string
	// labels and services are as they were before the agent changed anything.
	labels   map[string]string
	services []*kubeproxy.Service

	plan     Plan
	planned  bool
	wasReady bool
	next     int // index of the next stage
	retry    retry

	waiting, detail string
	warned          map[string]bool

	holdsSlot bool
	// maybeDetached means that the answer to that patch was lost.
	maybeDetached bool
	// unreplaced says why a pod that was to be replaced first goes without.
	unreplaced string
	// released means that the pod no longer counts towards its workload's capacity.
	released bool
	// leaving means that it is to get no new clients.
	leaving bool
	// admitted means that its budget allowed it to go, in a test that reserved nothing.
	admitted      bool
	budgetTested  bool
	blockedInUndo bool
	sticky        stickyWait
	leftServices  time.Time
	streamsSince  time.Time
	vanishedAt    time.Time
	exitDue       time.Time
	// stopClosing ends the closing of pooled connections, once that has begun.
	stopClosing context.CancelFunc

	evicted, givenBack, gone, done bool
}

// retry remembers a refusal, so that the call is not made again each time the step is woken.
type retry struct {
	at      time.Time
	waiting string
}

func (mv *move) retryIn(delay time.Duration, waiting string) string {
	mv.retry = retry{at: time.Now().Add(delay), waiting: waiting}
	return waiting
}

func (mv *move) advance(p pass) {
	if mv.done {
		return
	}
	mv.detail = ""
	waiting, err := mv.run(p)
	if err != nil {
		waiting = mv.retryIn(time.Second, "the API server: "+err.Error())
	}
	mv.waiting, mv.done = waiting, waiting == ""
	if mv.done || mv.evicted {
		mv.endClosing()
		mv.promised.forget(mv.pod)
	}
	if mv.done {
		mv.freeSlot()
		mv.Changed()
	}
}

func (mv *move) run(p pass) (waiting string, err error) {
	if mv.gone || mv.evicted || mv.pod.DeletionTimestamp != nil || kube.IsFinished(mv.pod) {
		return mv.awaitExit(), nil
	}
	if !step.Passed(mv.retry.at) {
		return mv.retry.waiting, nil
	}
	if mv.plan.Method != Stay && p.budget.Forced && step.Passed(mv.stopBy(p)) {
		return mv.stopNow(p)
	}
	mv.reconsider()
	if !mv.planned {
		if mv.plan, err = mv.decide(p); err != nil {
			return "", err
		}
		mv.planned, mv.wasReady = true, kube.IsReady(mv.pod)
	}
	if mv.undoing && mv.shouldGiveBack() {
		return mv.giveBackUnlessReplaced(p)
	}
	stages := stagesToLeave
	if mv.plan.Method == Stay {
		mv.noteStay()
		stages = stagesToStay
	}
	for ; mv.next < len(stages); mv.next++ {
		if waiting, err := stages[mv.next](mv, p); waiting != "" || err != nil {
			return waiting, err
		}
	}
	if mv.evicted {
		return mv.awaitExit(), nil
	}
	return "", nil
}

// reconsider goes back on a decision whose ground has gone while the pod waited.
func (mv *move) reconsider() {
	switch {
	case !mv.planned || mv.plan.Method == Stay:
	case !mv.wasReady && kube.IsReady(mv.pod):
		mv.planned, mv.next = false, 0 // it has clients now
	case mv.plan.Method == ReplaceFirst && hasChangedHands(mv.pod):
		mv.freeSlot()
		mv.plan = Plan{Method: Evict, Why: "somebody else has changed its owner"}
	case mv.isReplaced() && !mv.leaving && mv.isLast():
		mv.released, mv.next = false, 0 // its replacement has failed
	}
}

func (mv *move) noteStay() {
	if len(mv.services) > 0 && kube.IsReady(mv.pod) {
		mv.Notes.Add(fmt.Sprintf("%s stays, and stays in its Services, as %s", mv.name, mv.plan.Why))
	}
}

func (mv *move) grace() time.Duration {
	if seconds := mv.pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		return time.Duration(min(*seconds, 1<<20)) * time.Second
	}
	return corev1.DefaultTerminationGracePeriodSeconds * time.Second
}

// shortDrain is one with no time for both a balancer's lag and a grace period, as in a preemption.
const shortDrain = 45 * time.Second

// stopBy then favours the lag, as no grace period helps the requests that are still being sent.
func (mv *move) stopBy(p pass) time.Time {
	if !mv.leftServices.IsZero() && p.budget.Deadline.Sub(p.budget.Start) <= shortDrain {
		return p.budget.StopBy(min(mv.grace(), time.Second))
	}
	return p.budget.StopBy(mv.grace())
}

func (mv *move) target() lbderegister.Pod { return targetOf(mv.pod) }

func targetOf(pod *corev1.Pod) lbderegister.Pod {
	return lbderegister.Pod{UID: string(pod.UID), Addrs: kube.PodAddrs(pod)}
}
