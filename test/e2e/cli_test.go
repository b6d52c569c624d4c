//go:build lab

package e2e

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// cliBinary is the one that `make image` has built.
func (s *stage) cliBinary() string {
	s.t.Helper()
	path, err := filepath.Abs("../../bin/nodeagent")
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		s.t.Fatalf("run make build first: %v", err)
	}
	return path
}

// nodeagent runs a command as the administrator does from a workstation.
func (s *stage) nodeagent(args ...string) (stdout, stderr string, exit int) {
	s.t.Helper()
	return s.startCLI(s.cliBinary(), append(args, "--kubeconfig="+s.Kubeconfig)...).wait()
}

// cliRun is a command that runs beside the test.
type cliRun struct {
	*exec.Cmd
	stage          *stage
	stdout, stderr sharedBuffer
}

// sharedBuffer can be read while its command runs.
type sharedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (s *stage) startCLI(program string, args ...string) *cliRun {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Minute)
	s.t.Cleanup(cancel)
	run := &cliRun{Cmd: exec.CommandContext(ctx, program, args...), stage: s}
	run.Stdout, run.Stderr = &run.stdout, &run.stderr
	if err := run.Start(); err != nil {
		s.t.Fatal(err)
	}
	return run
}

func (r *cliRun) wait() (stdout, stderr string, exit int) {
	r.stage.t.Helper()
	if err := r.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		r.stage.t.Fatal(err)
	}
	return r.stdout.String(), r.stderr.String(), r.ProcessState.ExitCode()
}
