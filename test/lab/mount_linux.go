package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A mounter runs a list of steps, and skips all that follow a failure.
type mounter struct{ err error }

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}

func (m *mounter) write(path, content string) {
	m.do(func() error { return writeFiles("/", map[string]string{path: content}) })
}

func (m *mounter) mkdir(path string) {
	m.do(func() error { return os.MkdirAll(path, 0o755) })
}

// mount makes target a directory if it does not exist.
func (m *mounter) mount(source, target, fsType string, flags uintptr, options string) {
	if !exists(target) {
		m.mkdir(target)
	}
	m.do(func() error {
		if err := unix.Mount(source, target, fsType, flags, options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", source, target, err)
		}
		return nil
	})
}

func (m *mounter) bind(source, target string) {
	m.mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// bindReadOnly leaves the mounts below source as they are.
func (m *mounter) bindReadOnly(source, target string) {
	m.bind(source, target)
	m.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

// mountDisk puts a node's file system at dir/root. It stays mounted while the node is off.
func mountDisk(dir, lower string) error {
	var m mounter
	root := filepath.Join(dir, "root")
	m.mkdir(dir + "/upper")
	m.mkdir(dir + "/work")
	m.mount("overlay", root, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", lower, dir))
	for _, name := range []string{"containerd", "kubelet"} { // an overlay cannot be the upper layer of another
		m.mkdir(filepath.Join(dir, name))
		m.bind(filepath.Join(dir, name), filepath.Join(root, "var/lib", name))
	}
	return m.err
}

func unmount(path string) error { return unix.Unmount(path, unix.MNT_DETACH) }

// unifiedCgroups reports whether the machine has cgroup v2 alone.
func unifiedCgroups() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupFS, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}
