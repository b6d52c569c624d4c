package pods

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// pass is one call of Move or Settle.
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
	// name and workloadName start with the namespace.
	name, workloadName string
	// labels and services are as they were before the agent changed anything.
	labels   map[string]string
	services []*kubeproxy.Service

	phase phase
	plan  Plan
	// waiting and detail say what the phase waits for.
	waiting, detail string
	retry           retry

	// wasReady means that it has had clients in this drain, and gone that its object has been deleted.
	wasReady, gone bool
	// wasBroken means that it ran and was not Ready when the drain began.
	wasBroken bool
	// cameBack means that its controller keeps making pods on this node.
	cameBack bool
	// startTakes is how long a successor is expected to need to become Ready.
	startTakes time.Duration
	// maybePatched means that the answer to a patch was lost.
	maybePatched bool
	// warned has the annotations whose bad values have been reported.
	warned []string

	// released means that the pod no longer counts towards its workload's capacity, and needed is how
	// many pods had to be Ready elsewhere for that.
	released bool
	needed   int
	// unreplaced says why a pod that was to be replaced first goes without.
	unreplaced obstacle
	disruption disruption
	exit       exit
	sticky     stickyWait
	// stopClosing ends the closing of pooled connections, while that goes on.
	stopClosing context.CancelFunc
	poolClosed  func() (int, error)
	// verdict is the last on its traffic before it stopped.
	verdict traffic.Verdict
	// facts are what the stages have found for the ledger.
	facts ledger.Pod

	// evictedAt is when the agent stopped it, and terminatingAt when somebody else was first seen to.
	evictedAt, terminatingAt time.Time
	vanishedAt               time.Time
	stopDue                  step.Pace
	// relieved means that its Local Services are known to have a pod on another node.
	relieved bool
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
	if mv.phase == done {
		return
	}
	mv.detail = ""
	waiting, err := mv.run(p)
	if err != nil {
		waiting = mv.retryIn(time.Second, "the API server: "+err.Error())
	}
	if mv.waiting = waiting; waiting == "" || mv.isEvicted() {
		mv.endClosing()
	}
	if waiting == "" {
		mv.phase = done
		mv.freeSlot()
		mv.Changed()
	}
}

func (mv *move) run(p pass) (waiting string, err error) {
	if mv.lookForRelief(p); mv.isStopping() {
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
	if mv.phase == planning {
		plan, err := mv.decide(p)
		if err != nil {
			return "", err
		}
		mv.plan, mv.phase, mv.wasReady = plan, awaitingConsent, mv.serves()
	}
	if mv.undoing && mv.shouldGiveBack() {
		return mv.giveBackUnlessReplaced(p)
	}
	for way := mv.plan.way(); way[mv.phase].do != nil; {
		stage := way[mv.phase]
		if waiting, err := stage.do(mv, p); waiting != "" || err != nil {
			return waiting, err
		}
		mv.phase = stage.next
	}
	if mv.phase == stopping {
		return mv.awaitExit(), nil
	}
	return "", nil
}

// reconsider goes back on a decision whose ground has gone while the pod waited.
func (mv *move) reconsider(p pass) error {
	switch {
	case mv.phase == planning:
	case !mv.wasReady && kube.IsReady(mv.pod):
		// It has clients now, so it may have to leave in another way.
		if mv.wasReady = true; mv.plan.Method != Stay {
			mv.plan.Method = ""
		}
		mv.startOver()
	case mv.exit.byReadiness && kube.IsReady(mv.pod):
		return mv.takeBack(p, "it has become Ready again")
	case mv.plan.Method != ReplaceFirst:
	case hasChangedHands(mv.pod):
		mv.freeSlot()
		mv.plan = Plan{Method: Evict, Why: "somebody else has changed its owner", protection: mv.plan.protection}
	case mv.lostReplacement(p) && !mv.undoing:
		if err := mv.takeBack(p, "its replacement was lost"); err != nil {
			return err
		}
		mv.released, mv.workload.replacement.lost = false, true
	}
	return nil
}

// stay changes the plan of a pod that cannot leave after all. Its stage must then return what stay does.
func (mv *move) stay(why reason, detail string) (waiting string) {
	plan := why.plan(detail)
	plan.Pinned, plan.protection = mv.plan.Pinned, mv.plan.protection
	mv.plan = plan
	mv.startOver()
	mv.freeSlot()
	mv.Notes.Add(mv.name + " stays, as " + plan.Why)
	mv.Changed()
	return "its new plan"
}

func (mv *move) isEvicted() bool { return !mv.evictedAt.IsZero() }

func (mv *move) isStopping() bool {
	return mv.gone || mv.isEvicted() || mv.pod.DeletionTimestamp != nil || kube.IsFinished(mv.pod)
}

// serves is true of a pod that is Ready, or would be without the agent's mark.
func (mv *move) serves() bool { return kube.IsReady(mv.pod) || isMarkedNotReady(mv.pod) }

func (mv *move) grace() time.Duration {
	own, _ := prestop.OwnGrace(mv.pod)
	return own
}

// seconds caps a grace period so that it cannot overflow.
func seconds(count int64) time.Duration { return time.Duration(min(count, 1<<20)) * time.Second }

// shortDrain is one with no time for both a balancer's lag and a grace period, as in a preemption.
const shortDrain = 45 * time.Second

// stopBy is when the pod must get SIGTERM. In a short drain the grace period gives way to the
// balancers' lag, as it would not help the requests that they are still sending.
func (mv *move) stopBy(p pass) time.Time {
	if !mv.exit.leftServices.IsZero() && p.deadlines.Deadline.Sub(p.deadlines.Start) <= shortDrain {
		return mv.beforeKubelet(p.deadlines.StopBy(min(mv.grace(), time.Second)))
	}
	return mv.beforeKubelet(p.deadlines.StopBy(mv.grace()))
}

// beforeKubelet brings a moment forward to just before kubelet's graceful shutdown would stop the pod.
func (mv *move) beforeKubelet(moment time.Time) time.Time {
	if !mv.KubeletStopsPods() {
		return moment
	}
	return slices.MinFunc([]time.Time{moment, mv.KubeletStopsAt(mv.pod).Add(-time.Second)}, time.Time.Compare)
}

// mustStop spares a pod that may hold data until it is known whether it is the only replica.
func (mv *move) mustStop(p pass) bool {
	return p.deadlines.Forced && step.Passed(mv.stopBy(p)) && !p.deadlines.Alone && (mv.phase != planning || p.deadlines.Permanent || !localData(mv.pod).exists())
}

// leaveBy is when a pod must begin to leave its Services in a forced drain.
func (mv *move) leaveBy(p pass) time.Time {
	end := mv.beforeKubelet(p.deadlines.CloseBy())
	if mv.plan.Method != Stay {
		end = mv.stopBy(p)
	}
	if len(mv.services) == 0 {
		return end.Add(-time.Second)
	}
	share := end.Sub(p.deadlines.Start) / 4
	if mv.plan.Method == Stay && mv.KubeletStopsPods() {
		share *= 2 // it has no replacement to wait for, and a quarter of kubelet's period may be too short to see its clients leave
	}
	return end.Add(-min(mv.settle()+5*time.Second, share))
}

func (mv *move) outOfTime(p pass) bool { return p.deadlines.Forced && step.Passed(mv.leaveBy(p)) }

func (mv *move) target() lbderegister.Pod { return targetOf(mv.pod) }

func targetOf(pod *corev1.Pod) lbderegister.Pod {
	return lbderegister.Pod{UID: string(pod.UID), Addrs: kube.PodAddrs(pod)}
}
