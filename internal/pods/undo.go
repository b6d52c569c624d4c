package pods

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/step"
)

// Settle leaves no pod detached. One whose replacement is Ready finishes its move, since its
// ReplicaSet would otherwise kill one of the two in mid-request. The rest are given back.
func (m *Mover) Settle(ctx context.Context, budget step.Budget) step.Answer {
	m.undoing = true
	answer := m.Move(ctx, budget)
	if answer.State == step.StateDone {
		m.mu.Lock()
		m.view = view{}
		m.mu.Unlock()
		return step.Done("no pod is detached")
	}
	return answer
}

// GiveBack returns every detached pod to its ReplicaSet at once.
func (m *Mover) GiveBack(ctx context.Context) step.Answer {
	pods, err := m.Pods.Items()
	for _, pod := range pods {
		if isDetached(pod) && pod.DeletionTimestamp == nil {
			mv := m.moves[pod.UID]
			if mv == nil {
				mv = &move{Mover: m, name: pod.Namespace + "/" + pod.Name}
			}
			mv.pod = pod
			err = errors.Join(err, mv.giveBack(ctx))
		}
	}
	if err != nil {
		return step.WaitingForAPI(err)
	}
	return step.Done("no pod is detached")
}

func (mv *move) shouldGiveBack(p pass) bool {
	switch {
	case mv.plan.Method != ReplaceFirst || mv.blockedInUndo || mv.unreplaced != "" || step.Passed(p.budget.Deadline):
		return true
	case mv.released || mv.workload.countCapacity() != nil:
		return false
	}
	elsewhere, _ := mv.workload.readyElsewhere()
	return len(elsewhere) < mv.needElsewhere()
}

func (mv *move) giveBack(ctx context.Context) error {
	if err := mv.reattach(ctx); err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, errPodReplaced) {
		return err
	}
	mv.givenBack, mv.released = true, false
	mv.Log.Info("gave a pod back to its ReplicaSet", "pod", mv.name)
	return nil
}
