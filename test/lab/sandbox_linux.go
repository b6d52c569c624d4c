package lab

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// lockPath admits one lab to the machine. It lists that lab's cgroups, the only thing that can outlive a killed lab.
const lockPath = "/run/nodeagent-lab.lock"

// runSandbox runs the init stage in new namespaces. When that process ends, the kernel ends all others in the lab.
func runSandbox(images []archive) (int, error) {
	held, err := lock(lockPath, "another lab to finish")
	if err != nil {
		return 0, err
	}
	defer held.Close()
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer stop()

	groups, err := claimCgroups(held)
	defer func() {
		if err := groups.remove(); err != nil {
			say("%v", err)
		}
	}()
	if err != nil {
		return 0, err
	}
	var input bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(images); err != nil {
		return 0, err
	}

	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(withoutProxies(os.Environ()), stageEnv+"="+stageInit, cgroupsEnv+"="+groups.String())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = &input, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
		Setsid:     true, // Ctrl-C reaches this process only, which ends the lab in one stroke
	}
	// Both the death signal and the priority belong to the thread that starts the child.
	runtime.LockOSThread()
	if err := unix.Setpriority(unix.PRIO_PROCESS, 0, -10); err != nil {
		say("running at normal priority: %v", err)
	}
	err = cmd.Run()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return 0, errors.New("interrupted")
	case errors.As(err, &exit) && exit.Exited():
		return exit.ExitCode(), nil
	case err != nil:
		return 0, fmt.Errorf("run the tests in new namespaces (a container must be privileged): %w", err)
	}
	return 0, nil
}

// claimCgroups removes the cgroups of the last lab, notes this one's in the lock file, and makes them.
func claimCgroups(held *os.File) (cgroups, error) {
	stale, err := io.ReadAll(held)
	if err != nil {
		return nil, err
	}
	if err := parseCgroups(string(stale)).remove(); err != nil {
		return nil, err
	}
	groups, err := labCgroups()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(held.Name(), []byte(groups.String()), 0o600); err != nil {
		return nil, err
	}
	return groups, groups.createRoot()
}

// withoutProxies drops proxy settings: no proxy can be reached from the lab.
func withoutProxies(env []string) []string {
	var kept []string
	for _, setting := range env {
		if name, _, _ := strings.Cut(setting, "="); !strings.HasSuffix(strings.ToLower(name), "_proxy") {
			kept = append(kept, setting)
		}
	}
	return kept
}

// runInit furnishes the lab's namespaces and runs the tests in them.
func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is for the lab's own use: unset it", stageEnv)
	}
	if err := furnish(); err != nil {
		return 0, err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = "lab-tests"
	cmd.Env = append(os.Environ(), stageEnv+"="+stageTests)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	status, err := reapUntil(cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	if exists(clusterDir) { // the tests panicked or ran out of time
		dir, err := saveLogs("crash")
		if err != nil {
			say("some logs are missing: %v", err)
		}
		say("logs are in %s", dir)
	}
	if status.Signaled() {
		return 0, fmt.Errorf("the tests were ended by a signal: %s", status.Signal())
	}
	return status.ExitStatus(), nil
}

// reapUntil collects orphans too: a node cannot finish dying while one of its processes is a zombie.
func reapUntil(pid int) (unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		ended, err := unix.Wait4(-1, &status, 0, nil)
		if ended == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status, err
		}
	}
}

func furnish() error {
	if err := parseCgroups(os.Getenv(cgroupsEnv)).child("tests").enter(os.Getpid()); err != nil {
		return err
	}
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.mount("proc", "/proc", "proc", 0, "")
	// This also hides the sockets of the machine's own systemd and D-Bus from everything in the lab.
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	for _, program := range []string{"kubelet", "kube-proxy"} {
		m.write(sharedDir+"/bin/"+program, "")
		m.bindReadOnly(kubernetesProgram(program), sharedDir+"/bin/"+program)
	}
	var images []archive
	m.do(func() error { return gob.NewDecoder(os.Stdin).Decode(&images) })
	for i, image := range images {
		m.write(fmt.Sprintf("%s/images/%d.tar", sharedDir, i), string(image))
	}
	m.do(createBridge)
	return m.err
}
