// Package plan asks a drain's own parts what they would do, and makes a plan of the answers.
package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// findings is what the parts have said.
type findings struct {
	Parts
	drain.Decisions
	pods      []*pods.Forecast
	balancers lbderegister.Plan
	// entrances are the node's own, and podEntrances those of the pods that would be waited for.
	entrances, podEntrances []traffic.Entrance
	samples                 map[string]traffic.Sample
	// nodeChecks are those that balancers make of the node itself.
	nodeChecks traffic.Sample
}

// find only reads.
func (f *findings) find(ctx context.Context, n trigger.Notice, timeout time.Duration) (err error) {
	if err := f.awaitLists(ctx); err != nil {
		return err
	}
	_, _, _ = f.Balancers.Groups() // starts the search, which runs beside the rest
	if f.Decisions, err = drain.DryRun(ctx, f.Drain, n, timeout); err != nil {
		return err
	}
	if f.Capacity().Alone {
		f.Notes.Add(ledger.WithFix("the node stays in its balancers, as no other node can take the traffic", "add a node, or bring one back, first"))
	}
	if f.PodsStay != "" {
		f.Notes.Add(ledger.WithFix("the pods stay, as "+f.PodsStay, f.PodsStayFix))
		all, _ := f.Mover.Pods.Items() // they have been listed
		f.pods = pods.Unmoved(all, f.PodsStay)
	} else if f.pods, err = f.Mover.Foresee(ctx, f.Deadlines); err != nil {
		return fmt.Errorf("decide how the pods would move: %w", err)
	}
	if err := f.findBalancers(ctx); err != nil {
		return err
	}
	f.findTraffic(ctx)
	return nil
}

func (f *findings) awaitLists(ctx context.Context) error {
	for {
		woken := f.Changed.Next()
		_, podsErr := f.Mover.Pods.Items()
		_, servicesErr := f.Mover.Services()
		err := errors.Join(podsErr, servicesErr)
		if err == nil {
			return nil
		}
		if !errors.Is(err, kube.ErrNotListed) || !step.Pause(ctx, woken, time.Second) {
			return fmt.Errorf("list the pods and Services: %w", err)
		}
	}
}

func (f *findings) findBalancers(ctx context.Context) (err error) {
	if f.balancers, err = f.Balancers.Plan(ctx, f.Deadlines, f.Capacity()); err != nil {
		return fmt.Errorf("find the balancers: %w", err)
	}
	if f.balancers.Waiting != "" {
		f.Notes.Add(ledger.WithFix(fmt.Sprintf("the node waits up to %s for %s", f.peerWait().Round(time.Second), f.balancers.Waiting),
			"give that balancer a healthy target on another node first"))
	}
	return nil
}

func (f *findings) findTraffic(ctx context.Context) {
	f.entrances = f.Entrances.Entrances(f.Balancers.NodeRemovals())
	for _, pod := range f.pods {
		if entrance, waits := pod.Entrance(); waits {
			f.podEntrances = append(f.podEntrances, entrance)
		}
	}
	var blind error
	nodeChecks := f.Entrances.NodeChecks()
	if f.samples, blind = f.Entrances.Watcher.Sample(ctx, append(slices.Concat(f.entrances, f.podEntrances), nodeChecks)); blind != nil {
		f.Notes.Add(ledger.WithFix(fmt.Sprintf("the drain waits by the clock, and ends as incomplete: %v", blind), "run nodeagent doctor, which checks the table and kube-proxy"))
	}
	f.nodeChecks = f.samples[nodeChecks.Name]
	delete(f.samples, nodeChecks.Name)
	var lasting []string
	for _, entrance := range f.entrances {
		if count := f.samples[entrance.Name].Lasting; count > 0 {
			lasting = append(lasting, fmt.Sprintf("%d on %s", count, entrance.Name))
		}
	}
	for _, entrance := range f.podEntrances {
		if count := f.samples[entrance.Name].Lasting; count > 0 {
			f.Notes.Add(ledger.WithFix(fmt.Sprintf("%s has %s older than two minutes in use, which will delay its stop and then be cut, unless asked to leave as plain HTTP is", entrance.Name, step.Count(count, "connection")),
				"have the application or its clients limit how long a connection lives"))
		}
	}
	if len(lasting) > 0 {
		f.Notes.Add(ledger.WithFix("connections older than two minutes are in use, and hold the drain to its timeout if they stay so and are not plain HTTP: "+step.List(lasting),
			"limit how long the balancer keeps a connection"))
	}
}
