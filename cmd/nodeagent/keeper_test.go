package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// logLines hands over what is logged, without ever holding the writer up.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	select {
	case l <- string(p):
	default:
	}
	return len(p), nil
}

func TestKeeperOutlivesAMissingBusAndEndsOnSIGTERM(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(dir, "none"))
	log, ended := make(logLines, 1), make(chan error, 1)
	cmd := newKeeperCommand()
	cmd.SetArgs([]string{"--run-dir", dir, "--in-service-port=0"})
	cmd.SetErr(log)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	go func() { ended <- cmd.ExecuteContext(ctx) }()

	select {
	case line := <-log:
		if !strings.Contains(line, "cannot reach the system bus") {
			t.Fatalf("logged %q", line)
		}
	case err := <-ended:
		t.Fatalf("ended without a word: %v", err)
	}
	if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := <-ended; err != nil || ctx.Err() != nil {
		t.Errorf("after SIGTERM: %v, %v", err, ctx.Err())
	}
}

func TestKeeperRefusesAnUnusableRunDir(t *testing.T) {
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(t.TempDir(), "none"))
	cmd := newKeeperCommand()
	cmd.SetArgs([]string{"--run-dir", os.DevNull + "/run", "--in-service-port=0"})
	cmd.SetErr(io.Discard)
	if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), "run directory") {
		t.Errorf("got %v", err)
	}
}
