package startup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const probeOK = "ok"

// SetProbe tells kubelet or systemd whether this very process has started, and takes nil for yes. A port could
// not tell: on the host's network, the agent that it replaces would answer. One goroutine calls it.
func (p *Process) SetProbe(problem error) {
	text, state := probeOK, daemon.SdNotifyReady+"\nSTATUS="
	if problem != nil {
		text, state = problem.Error(), "STATUS="+strings.ReplaceAll(problem.Error(), "\n", "; ")
	}
	if text == p.lastProbe {
		return
	}
	p.lastProbe = text
	_, err := daemon.SdNotify(false, state)
	if p.ProbeFile != "" {
		err = errors.Join(err, os.WriteFile(p.ProbeFile, []byte(text), 0o600))
	}
	if err != nil {
		p.Log.Warn("cannot tell kubelet or systemd how the start went", "cause", err)
	}
}

// AnnounceStart never passes the startup probe of a pod with bad settings, which stops a rollout.
// systemd would kill a unit that has not started, and FailOneStart has told it already.
func (p *Process) AnnounceStart() {
	p.SetProbe(p.Source.Problem)
	if p.Source.Problem != nil {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // the line above has logged any failure
	}
}

// AwaitStarted returns nil once the agent with this probe file has started, or why not when ctx ends.
func AwaitStarted(ctx context.Context, path string) error {
	for {
		var text []byte
		file, err := os.Open(path)
		if err == nil {
			text, err = io.ReadAll(io.LimitReader(file, 1024))
			_ = file.Close()
		}
		if string(text) == probeOK {
			return nil
		}
		if !step.Pause(ctx, nil, 50*time.Millisecond) {
			if err != nil {
				return fmt.Errorf("not started: %w", err)
			}
			return fmt.Errorf("not started: %q", text)
		}
	}
}

// FeedWatchdog returns at once unless systemd asks for it.
func (p *Process) FeedWatchdog(ctx context.Context) {
	limit, _ := daemon.SdWatchdogEnabled(false) // zero for a value that cannot be read
	for limit > 0 && step.Pause(ctx, nil, limit/3) {
		p.Lock.Status() // blocks if the lock's state is stuck
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	}
}
