package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// stateDir is a tmpfs in the lab's mount namespace: it is fast, and goes away with the lab however that ends.
	stateDir = "/run/lab"
	// sharedDir is what nodes see, read-only, at /opt/lab.
	sharedDir = stateDir + "/shared"
	// requestedImagesDir holds the archives of Options.Images while their cluster runs.
	requestedImagesDir = sharedDir + "/images/requested"
	// clusterDir holds the one cluster that is running.
	clusterDir = stateDir + "/cluster"

	commandTimeout = 5 * time.Minute
)

func cachePath(elem ...string) string {
	dir := cmp.Or(os.Getenv("NODEAGENT_LAB_DIR"), "/var/tmp/nodeagent-lab")
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return filepath.Join(dir, filepath.Join(elem...))
}

// lock takes an exclusive lock, which lasts until every copy of the file is closed.
func lock(path, waitingFor string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		say("waiting for %s (it holds %s)", waitingFor, path)
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// output returns a command's standard output. Its standard error goes into the error.
func output(stdin string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.WaitDelay = time.Second
	err := cmd.Start()
	if err == nil {
		go keepRunning(ctx, cmd.Process)
		err = cmd.Wait()
	}
	if err != nil {
		return stdout.String(), fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

// keepRunning is for nsenter, which stops itself when its child is stopped, as systemd stops every process
// late in a power-off. It would then never reap that child, and the node could not go off.
func keepRunning(ctx context.Context, process *os.Process) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
			_ = process.Signal(syscall.SIGCONT) // fails once it has ended
		}
	}
}

// startLogged starts a command that appends its output to a file.
func startLogged(cmd *exec.Cmd, logPath string) error {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	return cmd.Start()
}

// writeFiles writes files below dir, and makes the directories that they need.
func writeFiles(dir string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
