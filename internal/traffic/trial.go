package traffic

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// trialAfter gives most balancers the time to follow a removal. There is only one trial.
	trialAfter = 20 * time.Second
	// With so many clients for each node, a balancer that still has this one sends none of them back once in 3,000 times.
	trialClientsPerNode = 8
)

// A trial is for an entrance whose clients are all kept alive, so that no arrivals show what its balancer does.
// It asks them to leave, and sees whether any comes back.
type trial struct {
	began time.Time
	// needed of the inUse must leave, and had at leftAt.
	needed, inUse int
	leftAt        time.Time
}

// trialSize returns how many clients must leave for good, or zero unless a trial is due. It does not block.
func (n *Node) trialSize(ctx context.Context, entrance Entrance, verdict Verdict) int {
	if n.CountNodes == nil || entrance.RemovedAt.IsZero() || !step.Passed(entrance.RemovedAt.Add(trialAfter)) ||
		verdict.Unseen != "" || verdict.lastArrival.After(entrance.RemovedAt) || verdict.InUse < trialClientsPerNode {
		return 0
	}
	n.lookups.get("nodes", func() (_, final bool) {
		count, err := n.CountNodes(ctx)
		if err == nil {
			n.nodes.Store(int64(count))
		}
		return true, err == nil
	})
	if needed := trialClientsPerNode * int(n.nodes.Load()); needed <= verdict.InUse {
		return needed
	}
	return 0
}

// try begins a trial, or keeps it going.
func (w *Watcher) try(entrance Entrance, needed int) {
	w.Ask(entrance)
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.entrances[entrance.Name]; entry != nil && entry.trial.began.IsZero() {
		entry.trial = trial{began: time.Now(), needed: needed, inUse: entry.verdict.InUse}
	}
}

// weigh adds what the trial shows to a reading.
func (t *trial) weigh(seen *evidence, asked int, floor time.Duration) {
	switch {
	case t.began.IsZero():
	case seen.LastArrival.After(t.began):
		seen.UsualGap = 0 // the clients have come back all at once, so the silence after them proves nothing
	case !t.leftAt.IsZero():
		// A client that took long to ask takes as long to send its next request.
		seen.provedAt = t.leftAt.Add(max(t.leftAt.Sub(t.began), floor))
	case min(asked, t.inUse-seen.InUse) >= t.needed:
		t.leftAt = seen.at
	}
}
