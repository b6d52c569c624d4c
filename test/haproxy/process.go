// Package haproxy runs a real HAProxy for a test: a Balancer that the test steers
// as a cloud would, or a Process with a configuration of the test's own.
package haproxy

import (
	"encoding/csv"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

const patience = 20 * time.Second

// Process is a running HAProxy. It ends with the test.
type Process struct {
	t         testing.TB
	program   string
	dir       string
	listeners []*os.File
	pid       int
}

// StartConfig runs HAProxy with config, to which it adds an admin socket. It takes over the
// listeners, which config names as "bind fd@3", "bind fd@4" and so on: no port can be lost to a race.
func StartConfig(t testing.TB, config string, listeners ...*net.TCPListener) *Process {
	t.Helper()
	p := &Process{t: t, program: findProgram(t)}
	// A path below t.TempDir can be too long for a Unix socket.
	dir, err := os.MkdirTemp("", "haproxy")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	p.dir = dir
	for _, l := range listeners {
		f, err := l.File()
		must(t, err)
		l.Close()
		t.Cleanup(func() { f.Close() })
		p.listeners = append(p.listeners, f)
	}
	admin := "global\n  stats socket " + p.Socket() + " level admin\n"
	must(t, os.WriteFile(filepath.Join(dir, "haproxy.cfg"), []byte(admin+config+"\n"), 0o600))
	p.launch()
	return p
}

// Listen opens a free port on host (empty means loopback) for StartConfig.
func Listen(t testing.TB, host string) *net.TCPListener {
	t.Helper()
	if host == "" {
		host = "127.0.0.1"
	}
	l, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	must(t, err)
	return l.(*net.TCPListener)
}

// Socket is the path of the admin socket.
func (p *Process) Socket() string { return filepath.Join(p.dir, "admin.sock") }

// Reload hands over to a new process, as a service manager does. Open connections
// finish in the old one, and all state set through the socket is forgotten.
func (p *Process) Reload() {
	p.t.Helper()
	p.launch("-sf", strconv.Itoa(p.pid))
}

// Command sends one line to the admin socket and returns the trimmed answer.
// HAProxy's refusals are answers too; only a broken socket fails the test.
func (p *Process) Command(line string) string {
	p.t.Helper()
	answer, err := p.send(line)
	if err != nil {
		p.t.Errorf("haproxy: %s: %v", line, err)
	}
	return answer
}

// Stats returns the "show stat" columns of a backend's servers, by server name.
func (p *Process) Stats(backend string) map[string]map[string]string {
	p.t.Helper()
	reader := csv.NewReader(strings.NewReader(strings.TrimPrefix(p.Command("show stat "+backend+" 4 -1"), "# ")))
	rows, err := reader.ReadAll()
	if err != nil {
		p.t.Errorf("haproxy: show stat %s: %v", backend, err)
	}
	servers := map[string]map[string]string{}
	for i := 1; i < len(rows); i++ {
		columns := map[string]string{}
		for j, name := range rows[0] {
			columns[name] = rows[i][j]
		}
		servers[columns["svname"]] = columns
	}
	return servers
}

func (p *Process) send(line string) (string, error) {
	conn, err := net.DialTimeout("unix", p.Socket(), patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return strings.TrimSpace(string(answer)), err
}

func (p *Process) launch(args ...string) {
	p.t.Helper()
	var output strings.Builder
	cmd := exec.Command(p.program, append([]string{"-db", "-f", filepath.Join(p.dir, "haproxy.cfg")}, args...)...)
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = p.listeners, &output, &output
	cmd.SysProcAttr = endWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The death signal follows the starting thread, so that thread must outlive HAProxy.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	must(p.t, <-started)
	p.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
		if p.t.Failed() && output.Len() > 0 {
			p.t.Logf("haproxy said:\n%s", output.String())
		}
	})
	p.pid = cmd.Process.Pid
	giveUp := time.After(patience)
	for {
		if info, _ := p.send("show info"); strings.Contains(info, fmt.Sprintf("\nPid: %d\n", p.pid)) {
			return
		}
		select {
		case <-exited:
			p.t.Fatal("haproxy ended as it started")
		case <-giveUp:
			p.t.Fatalf("haproxy did not answer within %v", patience)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func findProgram(t testing.TB) string {
	t.Helper()
	for _, name := range []string{"haproxy", "/usr/sbin/haproxy"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const need = "needs HAProxy 2.6 or later: install the haproxy package"
	if os.Getenv("CI") == "true" {
		t.Fatal(need)
	}
	t.Skip(need)
	return ""
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("haproxy: %v", err)
	}
}
