package pods

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// stage returns what the pod is waiting for, or nothing once it may go on to the next.
type stage func(*move, pass) (waiting string, err error)

// stagesToLeave is the way of a pod off the node. Each stage passes at once where it does not apply.
// Until the last, takeBack can undo them all.
var stagesToLeave = []stage{
	(*move).awaitConsent,
	(*move).replace,
	(*move).awaitWork,
	(*move).awaitTurn,
	(*move).awaitNodeEntrances,
	(*move).checkBalancers,
	(*move).keepStickyClients,
	(*move).leaveServices,
	(*move).awaitQuiet,
	(*move).evict,
}

// stagesToStay is for a pod that stays. It leaves its Services only if the machine goes.
var stagesToStay = []stage{
	(*move).awaitConsent,
	(*move).checkBalancers,
	(*move).keepStickyClients,
	(*move).leaveBalancers,
	(*move).awaitWork,
	(*move).awaitLeavingPods,
	(*move).leaveServicesToStay,
	(*move).awaitQuiet,
	(*move).closeIdle,
}

// pass is one run of the step.
type pass struct {
	context.Context
	deadlines step.Deadlines
	// ordinaryLeft is true while the pods that go last have others to wait for.
	ordinaryLeft bool
	// refused counts the pods that a budget or a StatefulSet is holding back.
	refused int
	// leavingLeft is true while any pod has yet to leave the node.
	leavingLeft bool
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
	// cameBack means that its controller keeps making pods on this node.
	cameBack bool

	waiting, detail string
	warned          map[string]bool

	holdsSlot bool
	// maybePatched means that the answer to a patch was lost.
	maybePatched bool
	// unreplaced says why a pod that was to be replaced first goes without.
	unreplaced obstacle
	// released means that the pod no longer counts towards its workload's capacity.
	released bool
	// needed is how many pods had to be Ready elsewhere for that.
	needed int
	// refusals counts those of its budget or its StatefulSet, and refusedBy names the one that stands.
	refusals  int
	refusedBy string
	// budgeted means that a budget covers it. turnAt is when it was last allowed to go.
	budgeted bool
	turnAt   time.Time
	// startTakes is how long a successor is expected to need to become Ready.
	startTakes    time.Duration
	blockedInUndo bool
	exit          exit
	sticky        stickyWait
	// verdict is the last on its traffic before it stopped.
	verdict traffic.Verdict
	// facts are what the stages have found for the ledger.
	facts ledger.Pod

	// terminatingAt is when the pod was first seen to stop, if somebody else stopped it.
	terminatingAt time.Time
	stopDue       step.Pace
	evictedAt     time.Time
	vanishedAt    time.Time
	exitDue       time.Time
	// stopClosing ends the closing of pooled connections, once that has begun.
	stopClosing context.CancelFunc
	poolClosed  func() (int, error)

	evicted, gone, done bool
}

// retry remembers a refusal, so that the call is not made again each time the step is woken.
type retry struct {
	at      time.Time
	waiting string
}

func (mv *move) retryIn(delay time.Duration, waiting string) string {
	mv.retry = retry{at: time.Now().Add(delay), waiting: waiting}
	time.AfterFunc(delay, mv.Changed)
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
	}
	if mv.done {
		mv.freeSlot()
		mv.Changed()
	}
}

func (mv *move) run(p pass) (waiting string, err error) {
	if mv.isStopping() {
		mv.watchStop()
		return mv.awaitExit(), nil
	}
	mv.verdict = mv.Traffic.Judge(mv.entrance()) // from the start, so that its usual rate is known when it is needed
	if mv.plan.Method != Stay && mv.mustStop(p) {
		return mv.stopNow(p)
	}
	if !step.Passed(mv.retry.at) {
		return mv.retry.waiting, nil
	}
	if err := mv.reconsider(p); err != nil {
		return "", err
	}
	if !mv.planned {
		plan, err := mv.decide(p)
		if err != nil {
			return "", err
		}
		mv.plan, mv.planned, mv.wasReady = plan, true, mv.serves()
	}
	if mv.undoing && mv.shouldGiveBack() {
		return mv.giveBackUnlessReplaced(p)
	}
	stages := stagesToLeave
	if mv.plan.Method == Stay {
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
func (mv *move) reconsider(p pass) error {
	switch {
	case !mv.planned:
	case !mv.wasReady && kube.IsReady(mv.pod):
		mv.wasReady, mv.planned, mv.next = true, mv.plan.Method == Stay, 0 // it has clients now
	case mv.exit.byReadiness && kube.IsReady(mv.pod):
		return mv.takeBack(p, "it has become Ready again")
	case mv.plan.Method != ReplaceFirst:
	case hasChangedHands(mv.pod):
		mv.freeSlot()
		mv.plan = Plan{Method: Evict, Why: "somebody else has changed its owner", Protected: mv.plan.Protected}
	case mv.lostReplacement(p) && !mv.undoing:
		if err := mv.takeBack(p, "its replacement was lost"); err != nil {
			return err
		}
		mv.released, mv.workload.replacement.lost = false, true
	}
	return nil
}

// stay changes the plan of a pod that cannot leave after all. Its stage must then return what stay does.
func (mv *move) stay(why, fix string) (waiting string) {
	mv.plan = Plan{Method: Stay, Why: why, Fix: fix, Pinned: mv.plan.Pinned, Protected: mv.plan.Protected}
	mv.next = 0
	mv.freeSlot()
	mv.Notes.Add(mv.name + " stays, as " + why)
	mv.Changed()
	return "its new plan"
}

func (mv *move) isStopping() bool {
	return mv.gone || mv.evicted || mv.pod.DeletionTimestamp != nil || kube.IsFinished(mv.pod)
}

// serves is true of a pod that is Ready, or would be without the agent's mark.
func (mv *move) serves() bool { return kube.IsReady(mv.pod) || isMarkedNotReady(mv.pod) }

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
	if !mv.exit.leftServices.IsZero() && p.deadlines.Deadline.Sub(p.deadlines.Start) <= shortDrain {
		return p.deadlines.StopBy(min(mv.grace(), time.Second))
	}
	return p.deadlines.StopBy(mv.grace())
}

// mustStop spares a pod that may hold data until it is known whether it is the only replica.
func (mv *move) mustStop(p pass) bool {
	return p.deadlines.Forced && step.Passed(mv.stopBy(p)) && !p.deadlines.Alone && (mv.planned || p.deadlines.Permanent || localData(mv.pod) == "")
}

// leaveBy is when a pod must begin to leave its Services in a forced drain.
func (mv *move) leaveBy(p pass) time.Time {
	end := p.deadlines.CloseBy()
	if mv.plan.Method != Stay {
		end = mv.stopBy(p)
	}
	if len(mv.services) == 0 {
		return end.Add(-time.Second)
	}
	return end.Add(-min(mv.settle()+5*time.Second, end.Sub(p.deadlines.Start)/4))
}

func (mv *move) outOfTime(p pass) bool { return p.deadlines.Forced && step.Passed(mv.leaveBy(p)) }

func (mv *move) target() lbderegister.Pod { return targetOf(mv.pod) }

func targetOf(pod *corev1.Pod) lbderegister.Pod {
	return lbderegister.Pod{UID: string(pod.UID), Addrs: kube.PodAddrs(pod)}
}
