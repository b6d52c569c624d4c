package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

type controlState struct {
	setUp    sync.Once
	requests *control.Requests
	progress progressLog
	// A plan and a doctor's visit call the cloud, whose rate limit all the nodes share.
	studyTurn *semaphore.Weighted
	studyRate *rate.Limiter
	// reportLost is woken when a report could not be put on the Node.
	reportLost step.Signal
}

// serveControl serves the commands until ctx ends.
func (a *agent) serveControl(ctx context.Context, inbox trigger.Inbox) {
	a.control.studyTurn, a.control.studyRate = semaphore.NewWeighted(1), rate.NewLimiter(rate.Every(2*time.Second), 20)
	drains, ok := inbox.(control.Drains)
	if !ok {
		drains = onlyNotified{inbox}
	}
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() { a.requests().Watch(ctx, drains) })
	all.Go(func() { a.followDrains(ctx) })
	all.Go(func() { a.republishReport(ctx) })
	all.Go(func() { (&control.Board{Self: a.ownNode(), Handle: a.answer, Status: a.status, Log: a.Log}).Run(ctx) })
	if err := control.ServeSocket(ctx, a.RunDir, a.answer); err != nil {
		a.Log.Warn("commands on this node cannot reach the agent", "cause", err)
	}
}

func (a *agent) ownNode() control.Self {
	return control.Self{
		Get:     a.self.Live,
		Changed: a.self.Changed.Next,
		Annotate: func(ctx context.Context, changes control.Annotations) (*corev1.Node, error) {
			return a.Client.Nodes.Patch(ctx, "", a.Node, kube.Patch{Metadata: kube.MetadataPatch{Annotations: changes}})
		},
	}
}

func (a *agent) answer(ctx context.Context, question control.Question) control.Answer {
	var answer control.Answer
	var err error
	switch question.Kind {
	case control.AskStatus:
		answer.Status = new(a.status())
	case control.AskPlan, control.AskDoctor:
		answer, err = a.study(ctx, question.Kind)
	case control.AskConcerns:
		answer.Concerns, err = a.concerns(ctx, question.Request)
	case control.AskRequest:
		err = a.requests().Set(question.Request)
	case control.AskRelease:
		// A drain that was resumed has its start recomputed.
		if drain, running := a.drainer.Current(); running && drain.Started.Sub(question.Started).Abs() < 250*time.Millisecond {
			answer.Released = a.drainer.Release("somebody ran nodeagent release")
		}
	default:
		err = fmt.Errorf("the agent, of version %s, knows no question %.40q", a.Version, question.Kind)
	}
	if err != nil {
		return control.Answer{Error: control.Clip(err.Error(), 1000)}
	}
	return answer
}

func (a *agent) study(ctx context.Context, kind control.Kind) (control.Answer, error) {
	if !a.control.studyRate.Allow() || a.control.studyTurn.Acquire(ctx, 1) != nil {
		return control.Answer{}, fmt.Errorf("the agent on %s is asked for too many plans and checks: try again in a few seconds", a.Node)
	}
	defer a.control.studyTurn.Release(1)
	if kind == control.AskDoctor {
		return control.Answer{Doctor: new(a.doctor(ctx))}, nil
	}
	plan, err := a.plan(ctx)
	return control.Answer{Plan: &plan}, err
}

// publishReport starts to put the report on the Node, where it can be read while the node is off.
// It runs beside the drain's other last words, which share its second.
func (a *agent) publishReport(ctx context.Context, drain api.Drain) (wait func()) {
	var writing sync.WaitGroup
	writing.Go(func() {
		if a.writeReport(ctx, drain) != nil {
			a.control.reportLost.Wake()
		}
	})
	return writing.Wait
}

func (a *agent) writeReport(ctx context.Context, drain api.Drain) error {
	value := control.LastDrainValue(drain)
	if self, err := a.self.Get(); err == nil && self.Annotations[control.LastDrainAnnotation] == value {
		return nil
	}
	_, err := a.ownNode().Annotate(ctx, control.Annotations{control.LastDrainAnnotation: &value})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// republishReport makes up for a report that the API server missed, also before a reboot.
func (a *agent) republishReport(ctx context.Context) {
	_, _ = a.self.Await(ctx)
	for backOff := time.Second; ctx.Err() == nil; {
		lost := a.control.reportLost.Next()
		if last := a.journal.Record().Last; last != nil && a.writeReport(ctx, *last) != nil {
			step.Pause(ctx, lost, backOff)
			backOff = min(2*backOff, 5*time.Minute)
			continue
		}
		select {
		case <-lost:
			backOff = time.Second
		case <-ctx.Done():
		}
	}
}
