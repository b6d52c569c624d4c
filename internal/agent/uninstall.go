package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/internal/host/sysctl"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/lbderegister/haproxy/agentcheck"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Uninstall undoes a drain, and removes all that agents have left on this host and on its Node.
// The journal goes last, so one that fails can be run again.
func Uninstall(ctx context.Context, options Options) error {
	a := newAgent(options)
	a.process.SetProbe(errors.New("uninstalling"))
	for _, dir := range []string{a.StateDir, a.RunDir} {
		if !strings.Contains(filepath.Base(dir), "nodeagent") {
			return fmt.Errorf("%q would be removed whole, and its name does not show that it is nodeagent's own", dir)
		}
	}
	defer a.process.Instance.Leave()
	if err := a.process.TakeFromStopped(ctx); err != nil {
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
	a.process.SetProbe(nil)
	return nil
}

// putBack runs the drainer until it has undone whatever there was.
func (a *agent) putBack(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer a.background.Wait()
	defer cancel()

	records := journal.Open(a.StateDir, a.Log)
	if record := records.Record(); a.Config.ObserveOnly && record.Drain == nil && len(record.Removals) == 0 {
		return nil // it may lack the permissions even to look
	}
	// With a drain of this boot in the journal the undo is logged, and does not wait for kube-proxy.
	records.Update(func(r *journal.Record) { r.Drain = &journal.Drain{Boot: journal.BootID(a.RunDir)} })
	a.build(ctx, records)
	if err := a.serveAgentCheck(ctx); err != nil {
		return err
	}
	a.background.Go(func() { a.cloud.Run(ctx, trigger.NopInbox{}, false) })
	if err := a.drainer.Undo(ctx, a.reporter); err != nil {
		return fmt.Errorf("the node is not back in service yet, and the log says what that waits for: %w", err)
	}
	if err := a.newTurns(ctx).GiveBack(ctx); err != nil {
		return fmt.Errorf("cannot give the node's turn back: %w", err)
	}
	if a.Config.HAProxy.AgentCheck.Address != "" {
		agentcheck.AwaitReturn(ctx, a.StateDir, a.Log)
	}
	return ctx.Err()
}

func (a *agent) cleanHost(ctx context.Context) error {
	// First, as a restarted kubelet looks at the cap and raises it for itself.
	if err := a.lock.Cleanup(); err != nil {
		return fmt.Errorf("cannot restore logind's delay cap: %w", err)
	}
	a.lock.StopHoldUnit(ctx)
	if a.KubeletConfigDir != "" {
		if err := host.Restore(ctx, a.KubeletConfigDir); err != nil {
			return err
		}
	}
	if err := sysctl.Restore(a.RunDir); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(a.RunDir), os.RemoveAll(a.StateDir))
}
