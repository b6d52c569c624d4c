package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// requests is made on first use, as a drain that is resumed can need it before serveControl runs.
func (a *agent) requests() *control.Requests {
	a.control.setUp.Do(func() {
		a.control.requests = &control.Requests{Self: a.ownNode(), StateDir: a.StateDir, Log: a.Log, Warn: func(problem string) {
			a.warn("BadAnnotation", problem)
		}}
		a.control.requests.Load()
	})
	return a.control.requests
}

// onlyNotified is the inbox of an agent that does not drain.
type onlyNotified struct{ trigger.Inbox }

func (o onlyNotified) Renew(_ context.Context, n trigger.Notice) { o.Notify(n) }

// requestedTimeout is zero unless the request in force has a timeout of its own.
func (a *agent) requestedTimeout() time.Duration {
	return time.Duration(a.requests().InForce().TimeoutSeconds) * time.Second
}

func (a *agent) drainTimeout(source trigger.Source) time.Duration {
	if source == trigger.Request {
		if timeout := a.requestedTimeout(); timeout > 0 {
			return timeout
		}
	}
	return a.timeout(source)
}

// podChoices are the request's, unless another trigger wants the node to leave too.
func (a *agent) podChoices() pods.Choices {
	if a.heldByOthers() {
		return pods.Choices{}
	}
	return choicesOf(a.requests().InForce())
}

func (a *agent) heldByOthers() bool {
	drain := a.journal.Record().Drain
	return drain != nil && slices.ContainsFunc(drain.Notices, func(n trigger.Notice) bool { return n.Source != trigger.Request })
}

func choicesOf(request control.Request) pods.Choices {
	return pods.Choices{Selector: request.Selector(), GraceSeconds: int64(request.GracePeriodSeconds)}
}

func (a *agent) concerns(ctx context.Context, request *control.Request) (*control.Concerns, error) {
	if request == nil {
		return nil, errors.New("the question names no request")
	}
	if err := request.Validate(); err != nil {
		return nil, err
	}
	concerns, choices := new(control.Concerns), choicesOf(*request)
	if !a.Config.Pods.Move {
		return concerns, nil
	}
	err := a.Client.Pods.Each(ctx, kube.PodsOn(a.Node), func(pod *corev1.Pod) bool {
		name := pod.Namespace + "/" + pod.Name
		movable, hasNoController, hasEmptyDir := pods.EvictionRisks(pod)
		if movable && choices.LeavesOut(pod) {
			concerns.NotSelected = append(concerns.NotSelected, name)
			return true
		}
		if hasNoController {
			concerns.NoController = append(concerns.NoController, name)
		}
		if hasEmptyDir {
			concerns.EmptyDir = append(concerns.EmptyDir, name)
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("the agent cannot list the node's pods (%w): to drain without that check, give both --force and --delete-emptydir-data", err)
	}
	return concerns, nil
}
