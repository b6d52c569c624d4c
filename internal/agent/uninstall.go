package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy/agentcheck"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// dutyPatience is how long an uninstall waits for an agent that has been told to stop.
const dutyPatience = 10 * time.Second

// Uninstall undoes a drain, and removes all that agents have left on this host and on its Node.
// The journal goes last, so one that fails can be run again.
func Uninstall(ctx context.Context, options Options) error {
	a := newAgent(options)
	a.probe.set(errors.New("uninstalling"))
	for _, dir := range []string{a.StateDir, a.RunDir} {
		if !strings.Contains(filepath.Base(dir), "nodeagent") {
			return fmt.Errorf("%q would be removed whole, and its name does not show that it is nodeagent's own", dir)
		}
	}
	post := host.NewInstanceLock(a.RunDir)
	defer post.Leave()
	err := post.Take()
	for end := time.Now().Add(dutyPatience); errors.Is(err, host.ErrTaken) && !step.Passed(end) && step.Pause(ctx, nil, dutyPoll); {
		err = post.Take()
	}
	if errors.Is(err, host.ErrTaken) {
		return errors.New("an agent still runs on this node: stop its unit or its pod first")
	}
	if err != nil {
		return err
	}
	if _, err := journal.Read(a.StateDir); err != nil {
		return fmt.Errorf("%w: check that this node is in its load balancers, then remove %s", err, a.StateDir)
	}
	if kept := journal.SetAside(a.StateDir); len(kept) > 0 {
		return fmt.Errorf("an agent could not read %s: check that this node is in its load balancers, then remove that file", kept[0])
	}
	if err := errors.Join(inhibit.StandDown(a.RunDir), a.putBack(ctx)); err != nil {
		return err
	}
	if err := node.Forget(ctx, a.Client, a.Node); err != nil {
		return fmt.Errorf("cannot remove the agent's annotations and conditions from the Node: %w", err)
	}
	if err := a.cleanHost(ctx); err != nil {
		return err
	}
	a.Log.Info("uninstalled: nothing of the agent's is left on this node")
	a.probe.set(nil)
	return nil
}

// deaf is the inbox of an agent that only undoes, which wants a cloud's balancers but not its notices.
type deaf struct{}

func (deaf) Notify(trigger.Notice)   {}
func (deaf) Withdraw(trigger.Source) {}

// putBack runs the drainer until it has undone whatever there was.
func (a *agent) putBack(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()

	a.connect(ctx)
	if record := a.journal.Record(); a.Config.ObserveOnly && record.Drain == nil && len(record.Removals) == 0 {
		return nil // it may lack the permissions even to look
	}
	// A drain that no trigger wants is undone, and then dropped from the journal.
	a.journal.Update(func(r *journal.Record) { r.Drain = new(journal.Drain) })
	a.drainer = a.newDrainer()
	if err := a.serveAgentCheck(ctx, &background); err != nil {
		return err
	}
	background.Go(func() { a.watchCloud(ctx, deaf{}) })
	background.Go(func() { a.drainer.Run(ctx) })
	for a.journal.Record().Drain != nil {
		if !step.Pause(ctx, nil, dutyPoll) {
			return fmt.Errorf("the node is not back in service yet, and the log says what that waits for: %w", ctx.Err())
		}
	}
	if a.Config.HAProxy.AgentCheck.Address != "" {
		agentcheck.AwaitReturn(ctx, a.StateDir, a.Log)
	}
	return ctx.Err()
}

func (a *agent) cleanHost(ctx context.Context) error {
	// First, as a restarted kubelet looks at the cap and raises it for itself.
	if err := a.shutdown.Cleanup(); err != nil {
		return fmt.Errorf("cannot restore logind's delay cap: %w", err)
	}
	if a.KubeletConfigDir != "" {
		if err := host.Restore(ctx, a.KubeletConfigDir); err != nil {
			return err
		}
	}
	if err := conntrack.DisableAccounting(a.accountingTurnedOn()); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(a.RunDir), os.RemoveAll(a.StateDir))
}
