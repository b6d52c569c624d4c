package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/plan"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/internal/trigger/request"
)

// Server is the agent's side of the commands.
type Server struct {
	Self     *node.Self
	Client   *kube.Client
	Drains   *drain.Drainer
	Requests *request.Trigger
	// Planner also says whether the node is protected.
	Planner plan.Planner
	Doctor  func(context.Context) api.Doctor
	// Recovering completes "waiting for ...", or is empty.
	Recovering      func() string
	EndRecovery     func()
	Version, RunDir string
	Log             *slog.Logger

	// A plan and the doctor call the cloud, whose rate limit all the nodes share.
	oneAtATime *semaphore.Weighted
	limiter    *rate.Limiter
}

// Run answers on the socket and through the Node until ctx ends.
func (s *Server) Run(ctx context.Context) {
	s.oneAtATime, s.limiter = semaphore.NewWeighted(1), rate.NewLimiter(rate.Every(2*time.Second), 20)
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() { s.watchReleaseFile(ctx) })
	all.Go(func() { (&responder{Self: s.Self, Handle: s.answer, Status: s.status, Log: s.Log}).Run(ctx) })
	if err := ServeSocket(ctx, s.RunDir, s.answer); err != nil {
		s.Log.Warn("commands on this node cannot reach the agent", "cause", err)
	}
}

func (s *Server) answer(ctx context.Context, question Question) (answer Answer) {
	var err error
	if question.Request != nil {
		err = question.Request.Validate()
	}
	switch kind := question.Kind; {
	case err != nil:
	case kind == AskStatus:
		answer.Status = new(s.status())
	case kind == AskPlan, kind == AskDoctor:
		answer, err = s.study(ctx, question)
	case kind == AskConcerns:
		answer.Concerns, err = s.concerns(ctx, question.Request)
	case kind == AskReboot:
		answer.Reboot, err = s.rebootTerms(ctx, question.IfRequired)
	case kind == AskRequest:
		s.Requests.Set(question.Request)
	case kind == AskRelease:
		// A drain that was resumed has its start recomputed.
		if now := s.Drains.Snapshot(); now.Active() && now.Drain.Started.Sub(question.Started).Abs() < 250*time.Millisecond {
			answer.Released = s.Drains.Release("somebody ran nodeagent release")
		} else if question.Started.IsZero() && s.Recovering() != "" {
			s.EndRecovery()
		}
	default:
		err = fmt.Errorf("the agent, of version %s, knows no question %.40q", s.Version, kind)
	}
	if err != nil {
		return Answer{Error: api.Clip(err.Error(), 1000)}
	}
	return answer
}

func (s *Server) study(ctx context.Context, question Question) (Answer, error) {
	if !s.limiter.Allow() || s.oneAtATime.Acquire(ctx, 1) != nil {
		return Answer{}, fmt.Errorf("the agent on %s is asked for too many plans and checks: try again in a few seconds", s.Self.Name)
	}
	defer s.oneAtATime.Release(1)
	if question.Kind == AskDoctor {
		return Answer{Doctor: new(s.Doctor(ctx))}, nil
	}
	plan, err := s.Planner.ForRequest(ctx, question.Request)
	return Answer{Plan: &plan}, err
}

func (s *Server) rebootTerms(ctx context.Context, ifRequired bool) (terms *RebootTerms, err error) {
	settings := s.Planner.Settings
	terms = &RebootTerms{TimeoutSeconds: int(s.Planner.Timeout(trigger.Request).Seconds()), AtOnce: settings.Turns.AtOnce}
	// Without the lock, the pods that stay would go down in their Services.
	if protection := s.Planner.Protection(s.Drains.Snapshot()); !settings.Reboot.Allowed {
		terms.Refused = request.ErrRebootsForbidden.Error()
	} else if !protection.Protected && protection.Reason != api.ReasonKubeletGracefulShutdown && protection.Reason != api.ReasonRebootBypassesLock {
		terms.Refused = protection.Message
	}
	for _, n := range s.Drains.Snapshot().Notices {
		if n.Source != trigger.Request {
			terms.HeldBy = n.Reason
		}
	}
	if ifRequired {
		terms.Required, err = host.NeedsReboot(ctx)
	}
	return terms, err
}

func (s *Server) concerns(ctx context.Context, request *api.Request) (*Concerns, error) {
	if request == nil {
		return nil, errors.New("the question names no request")
	}
	concerns, choices := new(Concerns), plan.ChoicesOf(*request)
	if !s.Planner.Settings.Pods.Move {
		return concerns, nil
	}
	err := s.Client.Pods.Each(ctx, kube.PodsOn(s.Self.Name), func(pod *corev1.Pod) bool {
		_, hasNoController, hasEmptyDir := pods.EvictionRisks(pod)
		if hasNoController && !choices.LeavesOut(pod) {
			concerns.NoController = append(concerns.NoController, pod.Namespace+"/"+pod.Name)
		}
		if hasEmptyDir && !choices.LeavesOut(pod) {
			concerns.EmptyDir = append(concerns.EmptyDir, pod.Namespace+"/"+pod.Name)
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("the agent cannot list the node's pods (%w): to drain without that check, give both --force and --delete-emptydir-data", err)
	}
	return concerns, nil
}
