package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const probeOK = "ok"

// probe tells kubelet or systemd whether this very process has started. A port could not: on the
// host's network, the agent that it replaces would answer. One goroutine uses it.
type probe struct {
	// file is private to the pod, and empty outside one.
	file string
	log  *slog.Logger
	last string
}

// set takes nil for started.
func (p *probe) set(problem error) {
	text, state := probeOK, daemon.SdNotifyReady+"\nSTATUS="
	if problem != nil {
		text, state = problem.Error(), "STATUS="+strings.ReplaceAll(problem.Error(), "\n", "; ")
	}
	if text == p.last {
		return
	}
	p.last = text
	_, err := daemon.SdNotify(false, state)
	if p.file != "" {
		err = errors.Join(err, os.WriteFile(p.file, []byte(text), 0o600))
	}
	if err != nil {
		p.log.Warn("cannot tell kubelet or systemd how the start went", "cause", err)
	}
}

// announceStart never passes the startup probe of a pod with bad settings, which stops a rollout.
// systemd would kill a unit that has not started, and failOneStart has told it already.
func (a *agent) announceStart() {
	a.probe.set(a.Source.Problem)
	if a.Source.Problem != nil {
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

// feedWatchdog returns at once unless systemd asks for it.
func (a *agent) feedWatchdog(ctx context.Context) {
	limit, _ := daemon.SdWatchdogEnabled(false) // zero for a value that cannot be read
	for limit > 0 && step.Pause(ctx, nil, limit/3) {
		a.shutdown.Status() // blocks if the lock's state is stuck
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	}
}
