package host

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const runTimeout = 5 * time.Second

// ErrFailed means that the program is missing, or has exited with an error.
var ErrFailed = errors.New("it is missing or has failed")

// Run has systemd run one of the host's programs, which a pod cannot see, and waits for it.
func Run(ctx context.Context, description string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("cannot reach the system bus: %w", err)
	}
	defer conn.Close()
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals)
	unit := fmt.Sprintf("nodeagent-%s-%d.service", path.Base(args[0]), time.Now().UnixMicro())
	if err := conn.AddMatchSignalContext(ctx, dbus.WithMatchSender(SystemdName), dbus.WithMatchMember("JobRemoved")); err != nil {
		return fmt.Errorf("cannot subscribe to systemd's signals: %w", err)
	}
	if err := StartUnit(ctx, conn, unit, oneShot(description, args)); err != nil {
		return fmt.Errorf("systemd did not run %s: %w", args[0], err)
	}
	// The timeout closes the connection, and with it signals.
	for signal := range signals {
		var id uint32
		var job dbus.ObjectPath
		var name, result string
		if dbus.Store(signal.Body, &id, &job, &name, &result) != nil || name != unit {
			continue
		}
		if result != "done" {
			return fmt.Errorf("run the host's %s: %w: see journalctl -u %s", args[0], ErrFailed, unit)
		}
		return nil
	}
	return errors.New("systemd did not say in time whether " + args[0] + " has run")
}

func oneShot(description string, args []string) []Property {
	command := Command{Path: args[0]}
	for _, arg := range args {
		// There is no shell, but systemd itself expands variables in arguments.
		command.Args = append(command.Args, strings.ReplaceAll(arg, "$", "$$"))
	}
	return []Property{
		{"Description", dbus.MakeVariant(description)},
		{"Type", dbus.MakeVariant("oneshot")},
		{"ExecStart", dbus.MakeVariant([]Command{command})},
		{"DefaultDependencies", dbus.MakeVariant(false)},
		// systemd kills a program that blocks, and forgets the unit.
		{"TimeoutStartUSec", dbus.MakeVariant(uint64((runTimeout - time.Second).Microseconds()))},
		{"KillSignal", dbus.MakeVariant(int32(9))},
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
}

// NeedsReboot reports whether the package manager has left /var/run/reboot-required.
func NeedsReboot(ctx context.Context) (bool, error) {
	err := Run(ctx, "See whether a reboot is required", "/usr/bin/test", "-e", "/var/run/reboot-required")
	if errors.Is(err, ErrFailed) {
		return false, nil
	}
	return err == nil, err
}
