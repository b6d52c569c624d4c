// Package inhibit delays a shutdown through systemd-logind until the node has drained.
//
// Two processes hold a delay lock each: the agent (Shutdown) and the keeper (Keep). logind gives
// no new lock once a shutdown is pending, so the keeper's is what lets a crashed agent come back.
// They talk through files in a directory that they share.
package inhibit

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// The names under which the locks show in systemd-inhibit --list.
const (
	AgentName  = "nodeagent"
	KeeperName = "nodeagent-keeper"
	// StandbyName is that of an agent that waits for another to stop.
	StandbyName = "nodeagent-standby"
)

const (
	// DefaultDropInDir is under /run, so that nothing outlives a reboot.
	DefaultDropInDir = "/run/systemd/logind.conf.d"
	// DefaultRunDir is where the agent and the keeper meet.
	DefaultRunDir = "/run/nodeagent"

	// capMargin is how far logind's cap lies beyond the drain's timeout.
	capMargin = 10 * time.Second
	// deadlineMargin is how long before logind's cap a drain has to end.
	deadlineMargin = 3 * time.Second
)

// Options configures a Shutdown. Every field may be left out.
// The bus is the one at DBUS_SYSTEM_BUS_ADDRESS, or else the host's usual one.
type Options struct {
	// DropInDir is the logind.conf.d to write to.
	DropInDir string
	// ConfigDirs are further logind.conf.d directories, only read. No cap set there is undercut.
	ConfigDirs []string
	// RunDir is shared with the keeper.
	RunDir string
	Log    *slog.Logger
	// OnChange is called from Watch when Status has changed. It must not block.
	OnChange func()
	// Observe only listens: no lock is taken and no file is written.
	Observe bool

	address string
	pace    pace
}

// Status says how well the node is protected against a shutdown.
type Status struct {
	// Held means that the lock is held and that logind can be heard.
	Held bool
	// Cap is logind's InhibitDelayMaxSec, as last read.
	Cap time.Duration
	// KubeletInhibits means that kubelet's own graceful shutdown is on.
	KubeletInhibits bool
	// BypassedIn is systemd's version if its reboot and poweroff wait for no lock, and no stop unit makes up for that.
	BypassedIn int
	// Pending means that a shutdown has begun.
	Pending bool
	// Problem is empty when all is well.
	Problem string
}

// Shutdown is the trigger for a power-off or reboot. Its methods are safe for concurrent use.
type Shutdown struct {
	tracker  tracker
	raiser   capRaiser
	dir      runDir
	log      *slog.Logger
	onChange func()
	observe  bool
	// wake has Watch look again, and AwaitRelease too.
	wake step.Signal

	// systemdVersion is zero until it is known. Only Watch uses it.
	systemdVersion int

	// announced is when logind told everybody of the pending shutdown, or nil.
	announced atomic.Pointer[time.Time]

	mu       sync.Mutex
	status   Status
	current  *record // nil unless a shutdown is pending
	deadline instant // the latest that was published
}

// New returns a Shutdown that does nothing until Watch is called.
func New(o Options) *Shutdown {
	log, dir, pace := cmp.Or(o.Log, slog.Default()), runDir(cmp.Or(o.RunDir, DefaultRunDir)), o.pace.orDefault()
	return &Shutdown{
		tracker: tracker{address: o.address, who: AgentName, why: "Drain the node's traffic and pods", dir: dir, pace: pace, log: log},
		raiser:  capRaiser{files: dropIns{cmp.Or(o.DropInDir, DefaultDropInDir), o.ConfigDirs}, pace: pace, log: log},
		dir:     dir, log: log, onChange: o.OnChange, observe: o.Observe,
	}
}

// SetTimeout says how long a drain may take, and has logind's cap raised to suit.
// A shutdown that is already pending keeps the cap with which it began.
func (s *Shutdown) SetTimeout(timeout time.Duration) {
	wanted := int64(min(max(timeout, 0), forever-capMargin) + capMargin)
	if s.raiser.wanted.Swap(wanted) != wanted {
		s.wake.Wake()
	}
}

// PublishDeadline tells the keeper when the drain ends at the latest. A deadline published before
// a shutdown begins applies to it unless it has passed by then. The zero time takes that back.
func (s *Shutdown) PublishDeadline(deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.deadline
	s.deadline = 0
	if !deadline.IsZero() {
		s.deadline = now().add(min(max(time.Until(deadline), 0), forever))
	}
	if s.current != nil && time.Duration(s.deadline-old).Abs() > time.Millisecond {
		s.current.Deadline = s.deadline
		s.save()
	}
}

// Status makes no call to logind.
func (s *Shutdown) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Held = status.Held && s.tracker.lock.held()
	return status
}

// Announced returns when the pending shutdown came through logind. kubelet hears of no other.
func (s *Shutdown) Announced() (at time.Time, ok bool) {
	if at := s.announced.Load(); at != nil {
		return *at, true
	}
	return at, false
}

// Cleanup removes the drop-in and reloads logind. It works with or without Watch, which then
// leaves the cap alone until the next SetTimeout.
func (s *Shutdown) Cleanup() error {
	removed, err := s.raiser.remove()
	_ = os.Remove(s.raiser.files.dir) // It goes only if it is empty.
	if err != nil || !removed {
		return err
	}
	bus, err := dial(context.Background(), s.tracker.address)
	if err != nil {
		return err
	}
	defer bus.close()
	return bus.reload(context.Background())
}

// release lets the shutdown go on. Called late, for one that was cancelled, it does nothing.
func (s *Shutdown) release(r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != r || r.Released {
		return
	}
	r.Released = true
	if !s.save() {
		// Deleting works even on a full disk, and frees the keeper just as well.
		_ = s.dir.remove(presenceFile)
	}
	s.log.Info("letting the shutdown go on")
	s.tracker.lock.drop()
	s.wake.Wake()
}

// AwaitRelease returns once no shutdown is being held. A SIGTERM may be from kubelet's own graceful
// shutdown, and then no other agent will start.
func (s *Shutdown) AwaitRelease(ctx context.Context) {
	if s.holding() {
		s.log.Info("asked to stop in a shutdown: finishing the drain first")
	}
	s.wake.Follow(ctx, s.holding)
}

func (s *Shutdown) holding() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.observe && s.current != nil && !s.current.Released
}

// save needs s.mu.
func (s *Shutdown) save() bool {
	if s.observe {
		return true
	}
	err := s.dir.write(agentFile, *s.current)
	if err != nil {
		s.log.Warn("cannot tell the keeper about the shutdown", "error", err)
	}
	return err == nil
}

// Reboot asks logind, so that the locks hold it like any other.
func (s *Shutdown) Reboot(ctx context.Context) error {
	bus, err := dial(ctx, s.tracker.address)
	if err != nil {
		return err
	}
	defer bus.close()
	const interactive = false
	return call(ctx, bus.manager(), manager+".Reboot", interactive).Err
}
