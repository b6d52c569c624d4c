package host

import (
	"context"

	"github.com/godbus/dbus/v5"
)

// The names of systemd on the system bus.
const (
	SystemdName    = "org.freedesktop.systemd1"
	SystemdManager = SystemdName + ".Manager"
)

// Systemd returns the object that has the methods of SystemdManager.
func Systemd(bus *dbus.Conn) dbus.BusObject {
	return bus.Object(SystemdName, "/org/freedesktop/systemd1")
}

// RestartUnit does not wait for the restart. It leaves a unit alone that is stopped, or is being stopped.
// The caller gives ctx a deadline.
func RestartUnit(ctx context.Context, bus *dbus.Conn, unit string) error {
	return Systemd(bus).CallWithContext(ctx, SystemdManager+".TryRestartUnit", 0, unit, "fail").Err
}

// Property is a setting of a transient unit.
type Property struct {
	Name  string
	Value dbus.Variant
}

// Command is one line of such a unit's ExecStart or ExecStop.
type Command struct {
	Path          string
	Args          []string
	IgnoreFailure bool
}

// StartUnit starts a transient unit, and does not wait for it. The caller gives ctx a deadline.
func StartUnit(ctx context.Context, bus *dbus.Conn, unit string, properties []Property) error {
	var auxiliaryUnits []struct {
		Name       string
		Properties []Property
	}
	return Systemd(bus).CallWithContext(ctx, SystemdManager+".StartTransientUnit", 0, unit, "fail", properties, auxiliaryUnits).Err
}
