// Package wall writes to the terminals of those who are logged in on the node.
package wall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodeagent/nodeagent/internal/host"
)

const (
	program = "/usr/bin/wall"
	timeout = 5 * time.Second
)

// Send has systemd run the host's wall, as a pod sees neither the host's terminals nor who is on them.
func Send(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("cannot reach the system bus: %w", err)
	}
	defer conn.Close()
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals)
	unit := fmt.Sprintf("nodeagent-wall-%d.service", time.Now().UnixMicro())
	if err := conn.AddMatchSignalContext(ctx, dbus.WithMatchSender(host.SystemdName), dbus.WithMatchMember("JobRemoved")); err != nil {
		return fmt.Errorf("cannot subscribe to systemd's signals: %w", err)
	}

	if err := host.StartUnit(ctx, conn, unit, properties(text)); err != nil {
		return fmt.Errorf("systemd did not run %s: %w", program, err)
	}
	return awaitJob(signals, unit)
}

func properties(text string) []host.Property {
	// There is no shell, but systemd itself expands variables in arguments.
	wall := host.Command{Path: program, Args: []string{program, strings.ReplaceAll(text, "$", "$$")}}
	return []host.Property{
		{Name: "Description", Value: dbus.MakeVariant("Say why nodeagent holds the shutdown")},
		{Name: "Type", Value: dbus.MakeVariant("oneshot")},
		{Name: "ExecStart", Value: dbus.MakeVariant([]host.Command{wall})},
		{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)},
		// wall blocks on a stalled terminal. systemd then kills it and forgets the unit.
		{Name: "TimeoutStartUSec", Value: dbus.MakeVariant(uint64((timeout - time.Second).Microseconds()))},
		{Name: "KillSignal", Value: dbus.MakeVariant(int32(9))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
}

// awaitJob ends at Send's timeout, which closes the connection and with it signals.
func awaitJob(signals <-chan *dbus.Signal, unit string) error {
	for signal := range signals {
		var id uint32
		var job dbus.ObjectPath
		var name, result string
		if dbus.Store(signal.Body, &id, &job, &name, &result) != nil || name != unit {
			continue
		}
		if result != "done" {
			return fmt.Errorf("the host's %s is missing or has failed: see journalctl -u %s", program, unit)
		}
		return nil
	}
	return errors.New("systemd did not say in time whether " + program + " has run")
}
