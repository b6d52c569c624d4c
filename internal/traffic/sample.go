package traffic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Sample is an entrance's traffic now, and what it would mean for a removal made now.
type Sample struct {
	PerSecond   float64
	InUse, Idle int
	// Lasting is how many of those in use are certainly older than two minutes.
	Lasting int
	// Quiet is the silence that would prove that nothing new arrives.
	Quiet time.Duration
	// Unproven means that there is no traffic to judge by, so Quiet is the whole settle time.
	Unproven bool
	// Unused means that nobody uses it, so it is not waited for.
	Unused bool
	// Reached means that connections arrive right now, and faster than health checks do.
	Reached bool
	// CheckedByTCP means that somebody only shakes hands with it, as a health check does that the agent cannot fail.
	CheckedByTCP bool
}

// checkGap is shorter than the gaps that a few balancers' health checks leave.
const checkGap = 300 * time.Millisecond

// clusterPatience is how long a plan waits to know which clients are inside the cluster.
const clusterPatience = 5 * time.Second

// Entrances returns the node's entrances that leave service.
func (n *Node) Entrances(removals lbderegister.NodeRemovals) []Entrance {
	if slices.ContainsFunc(leaving(n.allEntrances(removals)), func(entrance Entrance) bool { return entrance.podPort != nil }) {
		select {
		case <-n.Cluster.Learn():
		case <-time.After(clusterPatience):
		}
	}
	return leaving(n.allEntrances(removals))
}

// Sample reads the table once, and returns the entrances by name. blind says why the table proves
// nothing. The samples then hold all the same, and take the whole settle time.
func (w *Watcher) Sample(ctx context.Context, entrances []Entrance) (samples map[string]Sample, blind error) {
	now := time.Now()
	summaries, blind := w.readOnce(ctx, watchesOf(entrances))
	var unseen []string
	samples = make(map[string]Sample, len(entrances))
	for _, entrance := range entrances {
		seen := evidence{Summary: merge(summaries[:len(entrance.Flows)]), at: now}
		if blind != nil {
			seen.blindness = blindness{why: blind.Error(), unread: errors.Is(blind, errUnread), bypassed: true}
		} else if seen.Hidden {
			seen.blindness, unseen = hidden, append(unseen, entrance.Name)
		}
		summaries = summaries[len(entrance.Flows):]
		if seen.isUnused(entrance) {
			samples[entrance.Name] = Sample{Unused: true}
			continue
		}
		entrance.RemovedAt = now
		sample := Sample{
			InUse: seen.InUse, Idle: seen.Idle, Lasting: max(seen.InUse-seen.Arrivals, 0),
			Quiet: quietAt(entrance, seen, w.options.QuietFloor).Sub(now), Unproven: seen.blind() || seen.UsualGap == 0,
			CheckedByTCP: seen.Checks >= checksOfABalancer,
			Reached:      seen.Arrivals >= 5 && seen.UsualGap < checkGap && now.Sub(seen.LastArrival) < checkGap,
		}
		if seen.UsualGap > 0 && seen.Arrivals > 0 {
			// The usual gap ends with the last arrival, so the silence since then is added.
			span := time.Duration(seen.Arrivals)*seen.UsualGap + max(now.Sub(seen.LastArrival), 0)
			sample.PerSecond = float64(seen.Arrivals) / span.Seconds()
		}
		samples[entrance.Name] = sample
	}
	if len(unseen) > 0 {
		blind = fmt.Errorf("%s: %s", step.List(unseen), hidden.why)
	}
	return samples, blind
}

// Reached names the node's entrances that clients reach now.
func (n *Node) Reached(ctx context.Context, removals lbderegister.NodeRemovals) (names []string) {
	samples, _ := n.Watcher.Sample(ctx, leaving(n.allEntrances(removals))) // what cannot be seen is not reached
	for name, sample := range samples {
		if sample.Reached {
			names = append(names, name)
		}
	}
	return names
}

var errUnread = errors.New("the connection table cannot be read")

func (w *Watcher) readOnce(ctx context.Context, watches []conntrack.Watch) ([]conntrack.Summary, error) {
	if len(watches) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := w.meterTurn.Acquire(ctx, 1); err != nil {
		return make([]conntrack.Summary, len(watches)), err
	}
	defer w.meterTurn.Release(1)
	reading, err := w.options.Meter.Read(ctx, watches)
	if err != nil {
		return make([]conntrack.Summary, len(watches)), fmt.Errorf("%w: %w", errUnread, err)
	}
	return reading.Summaries, w.options.CheckDataPlane(ctx)
}

// NodeChecks stands for the ports at which a balancer can check the node itself, to be sampled beside its entrances.
func (n *Node) NodeChecks() Entrance {
	ports := []uint16{n.InServicePort}
	if n.Checks != nil && !n.ResetsUnhealthy() {
		ports = append(ports, kubeproxy.HealthPort)
	}
	entrance := Entrance{Name: "the node's own health checks"}
	for _, port := range ports {
		if port != 0 {
			entrance.Flows = append(entrance.Flows, conntrack.Watch{Entrance: conntrack.Entrance{Port: port, Protocol: conntrack.TCP}, Insiders: new(conntrack.Networks)})
		}
	}
	return entrance
}

// StoppedBy says what would keep new clients from an entrance of the node. With labelOnly, nothing
// will unless its balancer follows the label, which the agent cannot see.
func (n *Node) StoppedBy(entrance Entrance, sample, nodeChecks Sample, removals lbderegister.NodeRemovals) (what string, labelOnly bool) {
	const label = "the exclusion label"
	switch {
	case slices.Contains(removals.Targeted, entrance.port):
		return "its balancer's API", false
	case nodeChecks.PerSecond > 0:
		return label + ", or the failed check of the node that a balancer makes", false
	case n.Checks == nil || n.ResetsUnhealthy():
		return label + " alone", true
	case sample.CheckedByTCP:
		return label + " alone, as its checks by TCP cannot be failed", true
	}
	return label + ", or a failed health check by HTTP", false
}
