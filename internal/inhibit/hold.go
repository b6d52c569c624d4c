package inhibit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/host"
)

const (
	// forcedAfter is when systemd ends a shutdown by force, and holdLimit leaves the other units time before that.
	forcedAfter = 30 * time.Minute
	holdLimit   = 25 * time.Minute
)

// HoldOptions configures Hold. Every field may be left out.
type HoldOptions struct {
	// RunDir is shared with the agent.
	RunDir string
	// BootID is the agent's. A pod reads another than its host's where the node is itself a container.
	BootID string
	Log    *slog.Logger

	pace pace
}

// Hold is for a unit's ExecStop, in a shutdown that logind may know nothing of. It has the agent
// drain the node, and returns when the agent lets go. The error says why it did not wait for that.
func Hold(ctx context.Context, o HoldOptions) error {
	dir, pace, log := runDir(cmp.Or(o.RunDir, DefaultRunDir)), o.pace.orDefault(), cmp.Or(o.Log, slog.Default())
	if o.BootID != "" {
		bootID = func() string { return o.BootID + "\n" }
	}
	// Longer than an agent with no inotify takes to look, and than kubelet takes to restart one.
	patience := 2 * pace.check
	began := now()
	for asked, lastAlive := false, began; ; {
		holder, alive := host.Peek(string(dir))
		if alive {
			lastAlive = now()
		}
		agent, answered := dir.read(agentFile, 0)
		switch {
		case agent.Released:
			log.Info("the agent is done")
			return nil
		case !holder.Drains && !answered && began.add(2*pace.poll).until() <= 0: // The wait lets a standby agent take over.
			log.Info("no agent answers shutdowns")
			return nil
		case lastAlive.add(patience).until() <= 0:
			return errors.New("not waiting, as the agent has died")
		case !answered && began.add(patience).until() <= 0:
			return errors.New("not waiting, as the agent does not answer")
		case answered && (agent.Ends.until() <= 0 || agent.Deadline != 0 && agent.Deadline.add(pace.grace).until() <= 0):
			return errors.New("not waiting, as the drain's deadline has passed")
		case holder.Drains && !asked:
			// The file stays afterwards, or the agent would put the node back in service.
			if err := dir.write(stoppingFile, record{pendingShutdown: pendingShutdown{Start: began}}); err != nil {
				return fmt.Errorf("cannot tell the agent about the shutdown: %w", err)
			}
			asked = true
			log.Info("waiting for the agent to drain the node")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pace.poll):
		}
	}
}

// heldByUnit returns the shutdown that Hold has announced, or nil.
func (s *Shutdown) heldByUnit() *pendingShutdown {
	r, ok := s.dir.read(stoppingFile, 0)
	if !ok || r.Start.add(forcedAfter).until() <= 0 {
		return nil
	}
	limit := min(cmp.Or(time.Duration(s.raiser.wanted.Load()), holdLimit), holdLimit)
	return &pendingShutdown{Start: r.Start, Ends: r.Start.add(limit)}
}
