package inhibit

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	patience = 20 * time.Second       // for what must happen
	aWhile   = 500 * time.Millisecond // for what must not
)

var quick = pace{check: 100 * time.Millisecond, poll: 20 * time.Millisecond, reload: time.Second, grace: 200 * time.Millisecond}

// onlyEvents never polls, so a test that passes with it was driven by signals and inotify.
var onlyEvents = pace{check: time.Hour, poll: time.Hour, reload: patience, grace: time.Hour}

func TestMain(m *testing.M) {
	// No slip in a test may reach the real logind.
	os.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent")
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func (h *machine) holders() (names []string) {
	all, _ := h.list()
	for _, lock := range all {
		names = append(names, lock.Who)
	}
	slices.Sort(names)
	return names
}

func (h *machine) awaitHolders(want ...string) {
	h.t.Helper()
	for end := time.Now().Add(patience); !slices.Equal(h.holders(), want); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			h.t.Fatalf("locks are held by %v, want %v", h.holders(), want)
		}
	}
}

func (h *machine) keepsHolders(want ...string) {
	h.t.Helper()
	h.awaitHolders(want...)
	time.Sleep(aWhile)
	if got := h.holders(); !slices.Equal(got, want) {
		h.t.Fatalf("locks are held by %v, want %v to stay", got, want)
	}
}

func (h *machine) count(counter *int) (n int) {
	h.with(func() { n = *counter })
	return n
}

func (h *machine) awaitCap(want time.Duration) {
	h.t.Helper()
	eventually(h.t, "a cap of "+want.String(), func() (ok bool) {
		h.with(func() { ok = h.delayCap == want })
		return ok
	})
}

// agent is a running Shutdown and its inbox. A withdrawal arrives as a nil notice.
type agent struct {
	*Shutdown
	t       *testing.T
	inbox   chan *trigger.Notice
	changes atomic.Int32
	stop    func()
}

func (a *agent) Notify(n trigger.Notice) { a.inbox <- &n }
func (a *agent) Withdraw(trigger.Source) { a.inbox <- nil }

// startAgent has a timeout of 50 s, and so wants a cap of a minute.
func (h *machine) startAgent(p pace, configDirs ...string) *agent {
	return h.startAgentWith(p, func(o *Options) { o.ConfigDirs = configDirs })
}

func (h *machine) startAgentWith(p pace, edit func(*Options)) *agent {
	a := &agent{t: h.t, inbox: make(chan *trigger.Notice, 100)}
	options := Options{
		DropInDir: h.run, RunDir: h.shared, address: h.address, pace: p,
		Log: slog.New(slog.NewTextHandler(h.t.Output(), nil)), OnChange: func() { a.changes.Add(1) },
	}
	edit(&options)
	a.Shutdown = New(options)
	a.SetTimeout(50 * time.Second)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { a.Watch(ctx, a) })
	a.stop = func() { cancel(); running.Wait() }
	h.t.Cleanup(a.crash)
	return a
}

func (h *machine) readyAgent(p pace, configDirs ...string) *agent {
	h.t.Helper()
	a := h.startAgent(p, configDirs...)
	a.withdrawn()
	eventually(h.t, "the lock", func() bool { return a.Status().Held })
	return a
}

// crash does what the kernel does for a process that dies.
func (a *agent) crash() {
	a.stop()
	_ = a.dir.remove(stoppedFile)
	a.tracker.lock.drop()
}

func (a *agent) next() *trigger.Notice {
	a.t.Helper()
	select {
	case n := <-a.inbox:
		return n
	case <-time.After(patience):
		a.t.Fatal("the inbox stays empty")
		return nil
	}
}

func (a *agent) notified() trigger.Notice {
	a.t.Helper()
	n := a.next()
	if n == nil {
		a.t.Fatal("got a withdrawal, want a notice")
	}
	return *n
}

// withdrawn passes over repeated notices, which a trigger is free to send.
func (a *agent) withdrawn() {
	a.t.Helper()
	for a.next() != nil {
	}
}

func (a *agent) silent() {
	a.t.Helper()
	select {
	case n := <-a.inbox:
		a.t.Fatalf("got %+v, want nothing", n)
	case <-time.After(aWhile):
	}
}

// startKeeper returns what stands for SIGTERM, and a channel that closes when the keeper exits.
func (h *machine) startKeeper(p pace) (terminate func(), exited <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		log := slog.New(slog.NewTextHandler(h.t.Output(), nil)).With("process", "keeper")
		if err := Keep(ctx, KeeperOptions{RunDir: h.shared, Log: log, address: h.address, pace: p}); err != nil {
			h.t.Error(err)
		}
	}()
	h.t.Cleanup(func() {
		cancel()
		check(h.t, runDir(h.shared).remove(presenceFile))
		awaitExit(h.t, done)
	})
	return cancel, done
}

func awaitExit(t *testing.T, exited <-chan struct{}) {
	t.Helper()
	select {
	case <-exited:
	case <-time.After(patience):
		t.Fatal("the keeper does not exit")
	}
}
