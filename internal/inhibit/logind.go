package inhibit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/host"
)

const (
	busName     = "org.freedesktop.DBus"
	logindName  = "org.freedesktop.login1"
	logindPath  = "/org/freedesktop/login1"
	manager     = logindName + ".Manager"
	logindUnit  = "systemd-logind.service"
	callTimeout = 3 * time.Second
)

// logind is one connection to the system bus, and the calls made over it.
type logind struct {
	conn    *dbus.Conn
	signals chan *dbus.Signal // closed when the connection is lost
}

// dial connects and subscribes. An empty address means the system bus.
// The connection outlives ctx.
func dial(ctx context.Context, address string) (*logind, error) {
	life, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer time.AfterFunc(callTimeout, abort).Stop()
	options := []dbus.ConnOption{dbus.WithContext(life), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler())}

	l := &logind{signals: make(chan *dbus.Signal)}
	var err error
	if address == "" {
		l.conn, err = dbus.ConnectSystemBus(options...)
	} else {
		l.conn, err = dbus.Connect(address, options...)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the system bus (is the host's /run/dbus mounted?): %w", err)
	}
	l.conn.Signal(l.signals)
	for _, match := range [][]dbus.MatchOption{
		{dbus.WithMatchSender(busName), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, logindName)},
		{dbus.WithMatchSender(logindName), dbus.WithMatchMember("PrepareForShutdownWithMetadata")},
		{dbus.WithMatchSender(logindName), dbus.WithMatchMember("PrepareForShutdown")},
	} {
		if err := l.conn.AddMatchSignalContext(life, match...); err != nil {
			l.close()
			return nil, fmt.Errorf("cannot subscribe to logind's signals: %w", err)
		}
	}
	return l, nil
}

func (l *logind) close() { _ = l.conn.Close() }

func (l *logind) manager() dbus.BusObject { return l.conn.Object(logindName, logindPath) }

func call(ctx context.Context, object dbus.BusObject, method string, args ...any) *dbus.Call {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return object.CallWithContext(ctx, method, 0, args...)
}

func (l *logind) property(ctx context.Context, name string) *dbus.Call {
	return call(ctx, l.manager(), "org.freedesktop.DBus.Properties.Get", manager, name)
}

// preparing also returns the reply's sequence number, which orders it against signals.
func (l *logind) preparing(ctx context.Context) (pending bool, at dbus.Sequence, err error) {
	reply := l.property(ctx, "PreparingForShutdown")
	err = reply.Store(&pending)
	return pending, reply.ResponseSequence, err
}

func (l *logind) delayCap(ctx context.Context) (time.Duration, error) {
	var micros uint64
	err := l.property(ctx, "InhibitDelayMaxUSec").Store(&micros)
	return fromMicros(micros), err
}

// delayEnd returns what is shutting down and when logind stops waiting, or zeros.
// Only some versions tell. The others give a wall-clock time here, which is far out of range.
func (l *logind) delayEnd(ctx context.Context, delayCap time.Duration) (kind string, ends instant) {
	var scheduled struct {
		Kind   string
		Micros uint64
	}
	if l.property(ctx, "ScheduledShutdown").Store(&scheduled) != nil {
		return "", 0
	}
	ends = instant(fromMicros(scheduled.Micros))
	if left := ends.until(); left <= 0 || left > delayCap {
		return "", 0
	}
	return scheduled.Kind, ends
}

func (l *logind) owner(ctx context.Context) (owner string, err error) {
	err = call(ctx, l.conn.BusObject(), busName+".GetNameOwner", logindName).Store(&owner)
	return owner, err
}

type inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

func (l *logind) kubeletInhibits(ctx context.Context) (bool, error) {
	var all []inhibitor
	err := call(ctx, l.manager(), manager+".ListInhibitors").Store(&all)
	return slices.ContainsFunc(all, func(i inhibitor) bool { return i.Who == "kubelet" }), err
}

// inhibit takes a delay lock, which lasts until the descriptor is closed.
func (l *logind) inhibit(who, why string) (dbus.UnixFD, error) {
	// No context here: godbus would discard a late answer with its descriptor still open, and
	// that lock would hold every shutdown until the cap.
	done := l.manager().Go(manager+".Inhibit", 0, make(chan *dbus.Call, 1), "shutdown", who, why, "delay").Done
	var fd dbus.UnixFD
	select {
	case reply := <-done:
		err := reply.Store(&fd)
		return fd, err
	case <-time.After(callTimeout):
		go func() {
			if (<-done).Store(&fd) == nil {
				_ = unix.Close(int(fd))
			}
		}()
		return 0, context.DeadlineExceeded
	}
}

// isAbsent is true only if the bus answers that logind is not on it.
func (l *logind) isAbsent(ctx context.Context) bool {
	var present bool
	return call(ctx, l.conn.BusObject(), busName+".NameHasOwner", logindName).Store(&present) == nil && !present
}

func (l *logind) restart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return host.RestartUnit(ctx, l.conn, logindUnit)
}

// reload has logind read its settings again. It returns before logind has done so.
func (l *logind) reload(ctx context.Context) error {
	err := call(ctx, host.Systemd(l.conn), host.SystemdManager+".KillUnit", logindUnit, "main", int32(unix.SIGHUP)).Err
	if err != nil {
		return fmt.Errorf("cannot reload logind: %w", err)
	}
	return nil
}
