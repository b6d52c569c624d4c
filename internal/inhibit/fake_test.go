package inhibit

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

const busConfig = `<busconfig><listen>ADDRESS</listen><auth>EXTERNAL</auth><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`

// machine is a private bus, and on it an imitation of logind that is as unkind as the real one:
// it reloads late, refuses locks in a shutdown, and cancels without a signal.
type machine struct {
	t                *testing.T
	address, root    string
	etc, run, shared string
	daemon           *exec.Cmd

	mu            sync.Mutex
	conn          *dbus.Conn
	modern        bool // sends metadata, and tells when the delay ends
	ignoresReload bool
	stall         map[string]chan struct{}
	delayCap      time.Duration
	locks         []*inhibitor
	pending       string
	ends          instant
	reloads       int
	reads         int
	granted       int
	// version is systemd's, and stopUnit the state of nodeagent-stop.service.
	version, stopUnit string
}

func newHost(t *testing.T) *machine {
	t.Helper()
	if _, err := exec.LookPath("dbus-daemon"); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("needs dbus-daemon")
		}
		t.Skip("needs dbus-daemon")
	}
	t.Parallel()
	root, err := os.MkdirTemp("", "bus") // t.TempDir is too long for a socket's path.
	check(t, err)
	h := &machine{
		t: t, root: root, address: "unix:path=" + root + "/socket", modern: true, version: "257", stopUnit: "inactive", delayCap: 5 * time.Second,
		etc: root + "/etc", run: root + "/run", shared: root + "/shared", stall: map[string]chan struct{}{},
	}
	t.Cleanup(func() { h.stopBus(); os.RemoveAll(root) })
	check(t, os.Mkdir(h.etc, 0o755))
	check(t, os.WriteFile(root+"/bus.xml", []byte(strings.Replace(busConfig, "ADDRESS", h.address, 1)), 0o644))
	h.startBus()
	h.startLogind()
	return h
}

func (h *machine) with(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *machine) startBus() {
	h.daemon = exec.Command("dbus-daemon", "--nofork", "--nosyslog", "--print-address", "--config-file", h.root+"/bus.xml")
	h.daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := h.daemon.StdoutPipe()
	check(h.t, err)
	check(h.t, h.daemon.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	check(h.t, err)
}

func (h *machine) stopBus() {
	_ = h.daemon.Process.Kill()
	_ = h.daemon.Wait()
}

func (h *machine) startLogind() {
	conn, err := dbus.Connect(h.address)
	check(h.t, err)
	h.with(func() { h.conn = conn })
	check(h.t, conn.ExportMethodTable(map[string]any{"Inhibit": h.inhibit, "ListInhibitors": h.list}, logindPath, manager))
	check(h.t, conn.ExportMethodTable(map[string]any{"Get": h.get}, logindPath, "org.freedesktop.DBus.Properties"))
	check(h.t, conn.ExportMethodTable(map[string]any{"KillUnit": h.kill}, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"))
	for path, value := range map[dbus.ObjectPath]*string{"/org/freedesktop/systemd1": &h.version, StopUnitPath: &h.stopUnit} {
		check(h.t, conn.ExportMethodTable(map[string]any{"Get": func(_, _ string) (answer dbus.Variant, _ *dbus.Error) {
			h.with(func() { answer = dbus.MakeVariant(*value) })
			return answer, nil
		}}, path, "org.freedesktop.DBus.Properties"))
	}
	for _, name := range []string{"org.freedesktop.systemd1", logindName} {
		_, err := conn.RequestName(name, dbus.NameFlagReplaceExisting|dbus.NameFlagAllowReplacement)
		check(h.t, err)
	}
}

// stopLogind loses the pending shutdown, as the real one does, and the locks too, which it need not.
func (h *machine) stopLogind() {
	h.with(func() { h.conn.Close(); h.pending, h.locks = "", nil })
}

// hang makes a method wait until the returned function is called.
func (h *machine) hang(method string) (resume func()) {
	gate := make(chan struct{})
	h.with(func() { h.stall[method] = gate })
	resume = sync.OnceFunc(func() { close(gate) })
	h.t.Cleanup(resume)
	return resume
}

func (h *machine) enter(method string) {
	var gate chan struct{}
	if h.with(func() { gate = h.stall[method] }); gate != nil {
		<-gate
	}
	h.mu.Lock()
}

func (h *machine) inhibit(what, who, why, mode string) (dbus.UnixFD, *dbus.Error) {
	h.enter("Inhibit")
	defer h.mu.Unlock()
	if h.pending != "" {
		return 0, dbus.NewError(logindName+".OperationInProgress", nil)
	}
	r, w, err := os.Pipe()
	if err != nil || what != "shutdown" || mode != "delay" {
		return 0, &dbus.ErrMsgInvalidArg
	}
	lock := &inhibitor{What: what, Who: who, Why: why, Mode: mode}
	h.locks = append(h.locks, lock)
	h.granted++
	fd := dbus.UnixFD(w.Fd())
	go func() {
		// godbus has no hook for "the reply is sent", after which our copy has to go.
		time.Sleep(300 * time.Millisecond)
		w.Close()
		_, _ = io.Copy(io.Discard, r)
		r.Close()
		h.with(func() { h.locks = slices.DeleteFunc(h.locks, func(l *inhibitor) bool { return l == lock }) })
	}()
	return fd, nil
}

func (h *machine) list() (all []inhibitor, _ *dbus.Error) {
	h.with(func() {
		for _, l := range h.locks {
			all = append(all, *l)
		}
	})
	return all, nil
}

func (h *machine) get(_, name string) (dbus.Variant, *dbus.Error) {
	h.enter("Get")
	defer h.mu.Unlock()
	h.reads++
	type scheduled struct {
		Kind   string
		Micros uint64
	}
	switch {
	case name == "PreparingForShutdown":
		return dbus.MakeVariant(h.pending != ""), nil
	case name == "InhibitDelayMaxUSec":
		return dbus.MakeVariant(uint64(h.delayCap.Microseconds())), nil
	case h.modern:
		return dbus.MakeVariant(scheduled{h.pending, uint64(h.ends / 1000)}), nil
	default:
		return dbus.MakeVariant(scheduled{"halt", uint64(time.Now().UnixMicro())}), nil
	}
}

func (h *machine) kill(unit, whom string, signal int32) *dbus.Error {
	if unit != "systemd-logind.service" || whom != "main" || signal != 1 {
		h.t.Errorf("KillUnit(%q, %q, %d)", unit, whom, signal)
	}
	h.with(func() { h.reloads++ })
	time.AfterFunc(30*time.Millisecond, h.reload)
	return nil
}

var capLine = regexp.MustCompile(`(?m)^\[Login\]\nInhibitDelayMaxSec=(\d+)s?$`)

// reload lets the file whose name sorts last win, and /etc mask /run.
func (h *machine) reload() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ignoresReload {
		return
	}
	h.delayCap = 5 * time.Second
	last := ""
	for _, dir := range []string{h.etc, h.run} {
		paths, _ := filepath.Glob(dir + "/*.conf")
		for _, path := range paths {
			text, _ := os.ReadFile(path)
			if m := capLine.FindSubmatch(text); m != nil && filepath.Base(path) > last {
				seconds, _ := strconv.Atoi(string(m[1]))
				last, h.delayCap = filepath.Base(path), time.Duration(seconds)*time.Second
			}
		}
	}
}

// rival installs somebody else's drop-in.
func (h *machine) rival(name string, seconds int) {
	check(h.t, os.WriteFile(filepath.Join(h.etc, name), []byte("[Login]\nInhibitDelayMaxSec="+strconv.Itoa(seconds)+"\n"), 0o644))
	h.reload()
}

func (h *machine) shutdown(kind string) (began time.Time) {
	h.with(func() {
		began, h.pending, h.ends = time.Now(), kind, now().add(h.delayCap)
		if h.modern {
			check(h.t, h.conn.Emit(logindPath, manager+".PrepareForShutdownWithMetadata", true, map[string]dbus.Variant{"type": dbus.MakeVariant(kind)}))
		}
		check(h.t, h.conn.Emit(logindPath, manager+".PrepareForShutdown", true))
	})
	return began
}

func (h *machine) cancel() { h.with(func() { h.pending = "" }) }
