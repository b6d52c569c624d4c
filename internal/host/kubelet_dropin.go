package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/godbus/dbus/v5"
)

// DropInName sorts after a platform's own files, and kubelet lets the last one win.
const DropInName = "zz-nodeagent.conf"

const dropInText = `# From nodeagent, by its setting kubelet.turnOffGracefulShutdown. "nodeagent uninstall" removes it.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
shutdownGracePeriod: 0s
shutdownGracePeriodCriticalPods: 0s
shutdownGracePeriodByPodPriority: []
`

// TurnOff turns kubelet's graceful node shutdown off: it puts a drop-in in
// kubelet's --config-dir, and restarts kubelet. Call it only while kubelet
// holds its logind lock. It makes no directory: kubelet would not be reading one that is not there.
func TurnOff(ctx context.Context, dir string) error {
	path := filepath.Join(dir, DropInName)
	if old, _ := os.ReadFile(path); string(old) == dropInText {
		return fmt.Errorf("%s is in place and has had no effect: check that kubelet's --config-dir is that directory, and restart it", path)
	}
	if err := WriteFile(path, []byte(dropInText), 0o644); err != nil {
		return err
	}
	if err := restartKubelet(ctx); err != nil {
		return errors.Join(err, os.Remove(path)) // so that the next agent tries again
	}
	return nil
}

// Restore takes TurnOff back, and leaves a kubelet alone that was never changed.
func Restore(ctx context.Context, dir string) error {
	path := filepath.Join(dir, DropInName)
	switch err := os.Remove(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	if err := restartKubelet(ctx); err != nil {
		return errors.Join(err, WriteFile(path, []byte(dropInText), 0o644)) // so that the next try restarts it
	}
	return nil
}

// restartKubelet has systemd restart kubelet if it is running, and does not wait. Pods run on meanwhile.
func restartKubelet(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err == nil {
		defer bus.Close()
		err = RestartUnit(ctx, bus, "kubelet.service")
	}
	if err != nil {
		return fmt.Errorf("cannot restart kubelet.service: %w", err)
	}
	return nil
}
