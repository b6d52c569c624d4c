package pods

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Settle leaves no pod detached. One whose replacement is Ready finishes its move, since its
// ReplicaSet would otherwise kill one of the two in mid-request. The rest are given back.
func (m *Mover) Settle(ctx context.Context, deadlines step.Deadlines, removals lbderegister.NodeRemovals) step.Answer {
	m.working.Lock()
	defer m.working.Unlock()
	m.undoing, m.removals = true, removals
	late := step.Passed(deadlines.Deadline)
	if !late {
		// A pod that is only marked has nothing to finish.
		if answer := m.giveBackAll(ctx, func(pod *corev1.Pod) bool { return !isDetached(pod) }, true); answer.IsWaiting() {
			return answer
		}
		if answer := m.advance(ctx, deadlines); answer.IsWaiting() {
			return answer
		}
	}
	// A webhook that refuses one pod must not keep the node out of its balancers for ever.
	answer := m.giveBackAll(ctx, func(*corev1.Pod) bool { return true }, late)
	if !answer.IsWaiting() {
		m.mu.Lock()
		m.view = view{}
		m.mu.Unlock()
	}
	return answer
}

// GiveBack returns every detached pod to its ReplicaSet at once. Unless the machine goes, it also
// returns every pod to its Services.
func (m *Mover) GiveBack(ctx context.Context, deadlines step.Deadlines) step.Answer {
	m.working.Lock()
	defer m.working.Unlock()
	defer m.publish()
	return m.giveBackAll(ctx, func(pod *corev1.Pod) bool { return !deadlines.Forced || !isMarkedNotReady(pod) }, false)
}

// giveBackAll also clears the marks of pods that have finished, or that somebody has adopted.
func (m *Mover) giveBackAll(ctx context.Context, which func(*corev1.Pod) bool, acceptRefusal bool) step.Answer {
	var failed error
	for _, mv := range m.moves {
		mv.endClosing()
		failed = errors.Join(failed, mv.learnIfPatched(ctx))
	}
	pods, err := m.Pods.Items()
	if err != nil {
		return waitingFor(err)
	}
	result := "no pod is detached"
	for _, pod := range pods {
		if _, detached := readMark(pod); !detached && !isMarkedNotReady(pod) || !which(pod) || pod.DeletionTimestamp != nil || m.hasEvicted(pod) {
			continue
		}
		mv := m.moves[pod.UID]
		if mv == nil {
			mv = &move{Mover: m, name: pod.Namespace + "/" + pod.Name}
		}
		mv.pod = pod
		if err := mv.giveBack(ctx); acceptRefusal && isRefusal(err) {
			result = "not every pod could be given back"
			m.Notes.Add(fmt.Sprintf("%s stays detached from its ReplicaSet or marked not Ready, so delete it: %v", mv.name, err))
		} else {
			failed = errors.Join(failed, err)
		}
	}
	if failed != nil {
		return step.WaitingForAPI(failed)
	}
	return step.Done(result)
}

// learnIfPatched covers a patch that was cut short, as by an undo. The watch may not show it yet.
func (mv *move) learnIfPatched(ctx context.Context) error {
	if !mv.maybePatched || mv.isEvicted() {
		return nil
	}
	pod, err := mv.Client.Pods.Get(ctx, mv.pod.Namespace, mv.pod.Name)
	if err == nil {
		mv.Pods.Refresh(pod)
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	mv.maybePatched = false
	return nil
}

// hasEvicted covers the moment before a watch shows the eviction.
func (m *Mover) hasEvicted(pod *corev1.Pod) bool {
	mv := m.moves[pod.UID]
	return mv != nil && mv.isEvicted()
}

// cannotFinish reports a move that no replacement would help.
func (mv *move) cannotFinish() bool {
	return mv.plan.Method != ReplaceFirst || mv.phase == givingBack || mv.unreplaced.kind != noObstacle
}

func (mv *move) shouldGiveBack() bool {
	switch {
	case mv.cannotFinish():
		return true
	case mv.workload.countCapacity() != nil:
		return false
	case mv.released:
		return mv.isLast()
	}
	elsewhere, _ := mv.workload.readyElsewhere()
	return len(elsewhere) < mv.needElsewhere()
}

// giveBackUnlessReplaced asks afresh, as the watch may have missed a replacement becoming Ready
// while the API server was out of reach.
func (mv *move) giveBackUnlessReplaced(ctx context.Context) (waiting string, err error) {
	if w := mv.workload; !mv.cannotFinish() {
		fresh, err := mv.Client.Pods.List(ctx, w.siblingsQuery())
		if err != nil {
			return "", err
		}
		if watched, _ := w.readyElsewhere(); len(w.onlyReadyElsewhere(fresh)) > len(watched) || !mv.shouldGiveBack() {
			return mv.retryIn(time.Second, "the watch of its Deployment's pods to catch up"), nil
		}
	}
	return "", mv.giveBack(ctx)
}

func (mv *move) giveBack(ctx context.Context) error {
	_, detached := readMark(mv.pod)
	// The budget goes first: once the pod has lost its mark, nothing would come back for it. And the pod is
	// made Ready before it is adopted, as a ReplicaSet with one too many deletes a pod that is not.
	var err error
	if detached {
		err = mv.dropHold(ctx)
	}
	if err == nil {
		err = mv.unmark(ctx)
	}
	if err == nil {
		err = mv.reattach(ctx)
	}
	if err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, errPodReplaced) {
		return err
	}
	mv.promised.Delete(mv.pod.UID)
	mv.exit, mv.released = exit{}, false
	if detached {
		mv.Log.Info("gave a pod back to its ReplicaSet", "pod", mv.name)
	} else {
		mv.Log.Info("put a pod back in its Services", "pod", mv.name)
	}
	return nil
}

// Serving returns the pods that are still running. It knows once Settle is done, which is never before
// the pods have been listed.
func (m *Mover) Serving() (serving []lbderegister.Pod) {
	m.working.Lock()
	defer m.working.Unlock()
	pods, _ := m.Pods.Items()
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && !kube.IsFinished(pod) && !m.hasEvicted(pod) {
			serving = append(serving, targetOf(pod))
		}
	}
	return serving
}
