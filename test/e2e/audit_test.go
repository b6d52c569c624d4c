//go:build lab

package e2e

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// audit checks every scenario as it ends: no drain that cost a client something says drained, and
// budgets were true throughout.
type audit struct {
	began   time.Time
	budgets *budgetAudit

	mu    sync.Mutex
	nodes []*nodeHistory
}

// A span is a stretch of time. One that has no end yet goes on.
type span struct{ from, to time.Time }

func (s span) overlaps(from, to time.Time) bool {
	return !to.Before(s.from) && (s.to.IsZero() || !from.After(s.to))
}

// nodeHistory is what a node's journal and its power have shown.
type nodeHistory struct {
	*lab.Node
	drains []api.Drain
	// absences last from a drain's start or a loss of power until the node is back in service.
	absences []span
}

// A departure is a drain with its aftermath, which lasts until the node is back or drains again.
// It has no outcome if the node was away and no drain ended, as after a power cut.
type departure struct {
	span
	node  string
	drain api.Drain
}

func (s *stage) startAudit() {
	s.t.Helper()
	a := &audit{began: time.Now()}
	for _, n := range s.Nodes() {
		a.nodes = append(a.nodes, &nodeHistory{Node: n})
	}
	// The test's own context ends before the clients are stopped.
	ctx, cancel := context.WithCancel(context.Background())
	a.budgets = s.auditBudgets(ctx, a.isDraining)
	s.audit = a
	var polling sync.WaitGroup
	polling.Go(func() { every(ctx, 100*time.Millisecond, a.readNodes) })
	s.t.Cleanup(func() {
		a.budgets.settle()
		cancel()
		polling.Wait()
		a.readNodes()
		departures := a.departures()
		s.wantDrainedEarned(departures)
		s.wantBudgetsTrue(departures)
	})
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
			do()
		}
	}
}

// AddNode takes the place of the cluster's, so that the new node is audited too.
func (s *stage) AddNode() *lab.Node {
	s.t.Helper()
	n := s.Cluster.AddNode()
	if a := s.audit; a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.nodes = append(a.nodes, &nodeHistory{Node: n})
	}
	return n
}

func (a *audit) readNodes() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, h := range a.nodes {
		record, _ := readJournal(h.Node) // there is none before the first drain
		known := func(d api.Drain) bool { return d.Ended.Equal(record.Last.Ended) }
		if record.Last != nil && record.Last.Ended.After(a.began) && !slices.ContainsFunc(h.drains, known) {
			h.drains = append(h.drains, *record.Last)
		}
		switch away := h.IsOff() || record.Drain != nil; {
		case away && !h.isAway():
			h.absences = append(h.absences, span{from: time.Now()})
		case !away && h.isAway():
			h.absences[len(h.absences)-1].to = time.Now()
		}
	}
}

func (h *nodeHistory) isAway() bool {
	return len(h.absences) > 0 && h.absences[len(h.absences)-1].to.IsZero()
}

func (a *audit) isDraining(node string) bool {
	a.readNodes()
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.nodes, func(h *nodeHistory) bool { return h.Name == node && h.isAway() && !h.IsOff() })
}

func (a *audit) departures() (all []departure) {
	for _, h := range a.nodes {
		for i, drain := range h.drains {
			d := departure{span{drain.Started, drain.Ended}, h.Name, drain}
			for _, absence := range h.absences {
				if absence.overlaps(drain.Started, drain.Ended) {
					d.to = absence.to
				}
			}
			if i+1 < len(h.drains) && d.overlaps(h.drains[i+1].Started, h.drains[i+1].Started) {
				d.to = h.drains[i+1].Started
			}
			all = append(all, d)
		}
		for _, absence := range h.absences {
			if !slices.ContainsFunc(h.drains, func(d api.Drain) bool { return absence.overlaps(d.Started, d.Ended) }) {
				all = append(all, departure{span: absence, node: h.Name})
			}
		}
	}
	return all
}

// wantDrainedEarned blames a loss on each drain that it fell into. A client cannot tell which node
// failed it, so it is enough that one of the nodes that were away at the time does not claim drained.
func (s *stage) wantDrainedEarned(departures []departure) {
	var innocent []span
	for _, d := range departures {
		if d.drain.Outcome != api.Drained {
			innocent = append(innocent, d.span)
		}
	}
	losses := slices.DeleteFunc(load.LossesSince(s.audit.began), func(l load.Loss) bool {
		return slices.ContainsFunc(innocent, func(s span) bool { return s.overlaps(l.Start, l.End) })
	})
	for _, d := range departures {
		own := slices.DeleteFunc(slices.Clone(losses), func(l load.Loss) bool { return !d.overlaps(l.Start, l.End) })
		if len(own) > 0 {
			s.t.Errorf("audit: the drain of %s says drained, but clients counted %d failures; the first was %q at %s, %s after the drain began",
				d.node, len(own), own[0].Cause, own[0].Addr, own[0].Start.Sub(d.from).Round(time.Millisecond))
		}
	}
}

// wantBudgetsTrue lets a budget give way only in a forced drain that owns up to it.
func (s *stage) wantBudgetsTrue(departures []departure) {
	requested := []trigger.Source{trigger.Request, trigger.Cordon, trigger.Taint, trigger.Eviction, trigger.Rebalance}
	for _, b := range s.audit.budgets.found() {
		if !slices.ContainsFunc(departures, func(d departure) bool {
			return d.node == b.node && d.overlaps(b.at, b.at) && d.drain.Outcome == api.Incomplete && !slices.Contains(requested, d.drain.Trigger)
		}) {
			s.t.Errorf("audit: at %s, %s", b.at.Format("15:04:05.000"), b.what)
		}
	}
}
