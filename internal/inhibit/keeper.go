package inhibit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// KeeperOptions configures Keep. Every field may be left out.
type KeeperOptions struct {
	// RunDir is shared with the agent.
	RunDir string
	Log    *slog.Logger
	// Name is the lock's, and KeeperName by default.
	Name string
	// AfterLook is told whether the lock is held, and if something is wrong, what. It must not block.
	AfterLook func(held bool, problem error)
	// Lingers is asked again and again once ctx has ended, and keeps the keeper there unless the machine is going down.
	Lingers func() bool

	address string
	pace    pace
}

// gracesForRestart is how many grace periods a shutdown waits for a stopped agent to be started again.
const gracesForRestart = 15

const lingerStep = 200 * time.Millisecond

type keeper struct {
	tracker
	saved    pendingShutdown
	deadline instant // the last that the agent published for this shutdown
}

// Keep holds a second delay lock, for as long as an agent has said in this boot that it is there.
// In a shutdown it lets go when the agent has, or shortly after the drain's deadline.
// It returns once ctx has ended and it holds no shutdown back.
// The only error is a run directory that cannot be made.
func Keep(ctx context.Context, o KeeperOptions) error {
	k := &keeper{tracker: tracker{
		address: o.address, who: cmp.Or(o.Name, KeeperName), why: "Keep the node on if nodeagent restarts in a drain",
		dir: runDir(cmp.Or(o.RunDir, DefaultRunDir)), pace: o.pace.orDefault(), log: cmp.Or(o.Log, slog.Default()),
	}}
	if err := k.dir.create(); err != nil {
		return fmt.Errorf("cannot make the run directory: %w", err)
	}
	defer k.disconnect()
	defer k.lock.drop()
	wake := new(step.Signal)
	files := newDirWatch(wake)
	defer files.close()

	done, problem := ctx.Done(), ""
	for {
		woken, idle := wake.Next(), forever
		if !files.add(string(k.dir)) {
			idle = k.pace.check
		}
		// Look once more after SIGTERM: it may have overtaken the signal of the shutdown that caused it.
		stopping := ctx.Err() != nil
		err := k.look(context.WithoutCancel(ctx))
		switch {
		case k.pending != nil:
			k.whilePending()
		case err == nil && !stopping:
			err = k.whileIdle()
		}
		if stopping && k.pending == nil && o.Lingers != nil && o.Lingers() {
			k.wait(nil, woken, lingerStep)
			continue
		}
		if stopping && (k.pending == nil || !k.lock.held()) {
			return nil
		}
		if stopping && done != nil {
			k.log.Info("told to stop, but staying until the drain has ended")
			done = nil
		}
		if err == nil {
			problem = ""
		} else if err.Error() != problem {
			problem = err.Error()
			k.log.Warn("cannot cover for the agent", "problem", err)
		}
		if o.AfterLook != nil {
			o.AfterLook(k.lock.held(), err)
		}
		k.wait(done, woken, k.nextLook(err, idle))
	}
}

// whileIdle holds the lock for as long as an agent is present.
func (k *keeper) whileIdle() error {
	k.saved, k.deadline = pendingShutdown{}, 0
	_ = k.dir.remove(keeperFile) // If this fails, readers ignore the file for its age.
	if k.dir.agentPresent() {
		return k.hold()
	}
	k.letGo("no agent answers shutdowns")
	return nil
}

// whilePending drops the lock once there is no reason left to delay the shutdown.
func (k *keeper) whilePending() {
	if k.saved != *k.pending {
		k.saved = *k.pending
		// An agent that is down just now learns from this when the shutdown began.
		if err := k.dir.write(keeperFile, record{pendingShutdown: k.saved}); err != nil {
			k.log.Warn("cannot tell the agent about the shutdown", "error", err)
		}
		k.log.Info(reason(k.saved.Kind), "timeLeft", k.saved.Ends.until().Round(time.Second), "locked", k.lock.held())
	}
	agent, _ := k.dir.read(agentFile, k.idle)
	k.deadline = cmp.Or(agent.Deadline, k.deadline)
	switch {
	case agent.Released:
		k.letGo("the agent is done")
	case !k.dir.agentPresent():
		k.letGo("no agent answers shutdowns")
	case agent.Written == 0 && k.dir.agentStopped() && k.pending.Start.add(gracesForRestart*k.pace.grace).until() <= 0:
		k.letGo("the agent was stopped, and no other has started")
	case k.deadline != 0 && k.deadline.add(k.pace.grace).until() <= 0:
		k.letGo("the drain's deadline has passed")
	case k.pending.Ends.until() <= 0:
		k.letGo("logind waits no longer")
	}
}

func (k *keeper) letGo(why string) {
	if k.lock.drop() {
		k.log.Info("dropped the shutdown delay lock", "reason", why)
	}
}
