package inhibit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodeagent/nodeagent/internal/host"
)

// holdUnit does the job of nodeagent-stop.service on a host that has nothing installed. It lasts until the next boot.
const (
	holdUnit     = "nodeagent-hold.service"
	holdUnitPath = "/org/freedesktop/systemd1/unit/nodeagent_2dhold_2eservice"
)

// stoppedAfterHold run until the drain has ended, as units stop in the reverse of their order.
var stoppedAfterHold = []string{
	"kubelet.service", "kube-proxy.service", "containerd.service", "crio.service", "docker.service",
	"k3s.service", "k3s-agent.service", "rke2-server.service", "rke2-agent.service",
	"network.target", "network-online.target", "nss-lookup.target", "remote-fs.target", "dbus.service", "systemd-logind.service",
}

// StartHoldUnit has systemd run Hold in a shutdown that bypasses logind. For that it copies this
// program to stateDir, which the host must have at the same path, as it must the run directory.
func (s *Shutdown) StartHoldUnit(ctx context.Context, stateDir string) error {
	program := filepath.Join(stateDir, "nodeagent")
	if err := copySelf(program); err != nil {
		return fmt.Errorf("copy the program for %s: %w", holdUnit, err)
	}
	bus, err := dial(ctx, s.tracker.address)
	if err != nil {
		return err
	}
	defer bus.close()
	hold := dbus.MakeVariant([]host.Command{{Path: program, Args: []string{program, "hold", "--unless-announced", "--run-dir", string(s.dir), "--boot-id", strings.TrimSpace(bootID())}}})
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = host.StartUnit(ctx, bus.conn, holdUnit, []host.Property{
		{Name: "Description", Value: dbus.MakeVariant("Drain the Kubernetes node in a shutdown that bypasses logind")},
		{Name: "Type", Value: dbus.MakeVariant("oneshot")},
		{Name: "RemainAfterExit", Value: dbus.MakeVariant(true)},
		{Name: "After", Value: dbus.MakeVariant(stoppedAfterHold)},
		// It does nothing now, but the unit is active only if the host can run the program.
		{Name: "ExecStart", Value: hold},
		{Name: "ExecStop", Value: hold},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64((holdLimit + time.Minute).Microseconds()))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	})
	if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == host.SystemdName+".UnitExists" {
		return nil
	}
	time.AfterFunc(time.Second, s.wake.Wake) // for Status.BypassedIn
	return err
}

// StopHoldUnit is for an uninstall. It leaves errors be, as a unit whose program has gone holds nothing.
func (s *Shutdown) StopHoldUnit(ctx context.Context) {
	if bus, err := dial(ctx, s.tracker.address); err == nil {
		defer bus.close()
		call(ctx, host.Systemd(bus.conn), host.SystemdManager+".StopUnit", holdUnit, "fail")
	}
}

// IsAnnounced reports whether logind is known to have carried out the pending shutdown, and so to have waited already.
func IsAnnounced(ctx context.Context) bool {
	bus, err := dial(ctx, "")
	if err != nil {
		return false
	}
	defer bus.close()
	pending, _, err := bus.preparing(ctx)
	return pending && err == nil
}

// copySelf needs no sync, as every start of the agent copies again.
func copySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	next, err := os.OpenFile(path+".next", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(next, self)
	if err = errors.Join(err, next.Close()); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return os.Rename(next.Name(), path)
}
