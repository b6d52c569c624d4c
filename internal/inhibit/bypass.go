package inhibit

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/godbus/dbus/v5"

	"github.com/nodeagent/nodeagent/internal/host"
)

// firstToWait is the first version of systemd whose reboot, poweroff and shutdown commands ask logind for root too.
const firstToWait = 251

// StopUnitPath is nodeagent-stop.service on the bus.
const StopUnitPath = "/org/freedesktop/systemd1/unit/nodeagent_2dstop_2eservice"

// BypassFix tells a user what to do about Bypass.
const BypassFix = "see `journalctl -u nodeagent-hold` on the node, install and start nodeagent-stop.service on the host (docs/host-mode.md), or update systemd"

// Bypass explains BypassedIn to a user.
func (s Status) Bypass() string {
	return fmt.Sprintf("in systemd %d, root's `reboot`, `poweroff` and `shutdown now` wait for no lock, though `systemctl reboot` does", s.BypassedIn)
}

var firstNumber = regexp.MustCompile(`[0-9]+`)

// majorVersion reads such as "249.11-0ubuntu3.12", "239 (239-78.el8)" and "v250.4". Anything else is zero.
func majorVersion(text string) int {
	version, err := strconv.Atoi(firstNumber.FindString(text))
	if err != nil {
		return 0
	}
	return version
}

// bypassedIn computes Status.BypassedIn. It makes no more calls once it has seen a version that waits.
func (s *Shutdown) bypassedIn(ctx context.Context, before int) int {
	bus := s.tracker.bus
	read := func(object dbus.BusObject, kind, name string) (text string, err error) {
		err = call(ctx, object, "org.freedesktop.DBus.Properties.Get", kind, name).Store(&text)
		return text, err
	}
	if s.systemdVersion < firstToWait {
		text, err := read(host.Systemd(bus.conn), host.SystemdManager, "Version")
		if err != nil {
			return before
		}
		s.systemdVersion = majorVersion(text)
	}
	if s.systemdVersion >= firstToWait {
		return 0
	}
	for _, unit := range []dbus.ObjectPath{StopUnitPath, holdUnitPath} {
		if state, _ := read(bus.conn.Object(host.SystemdName, unit), "org.freedesktop.systemd1.Unit", "ActiveState"); state == "active" {
			return 0
		}
	}
	return s.systemdVersion
}
