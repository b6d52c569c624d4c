package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func nodeNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Setsid:     true,
	}
}

// becomeNode is a node's firmware: it sets up the new namespaces and hands over to systemd.
func becomeNode() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is for the lab's own use: unset it", stageEnv)
	}
	var spec bootSpec // arrives once this process has its cgroups and its link
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return err
	}
	runtime.LockOSThread() // the cgroup namespace is this thread's alone

	var m mounter
	root := filepath.Join(spec.Dir, "root")
	m.do(func() error { return unix.Unshare(unix.CLONE_NEWCGROUP) })
	m.do(func() error { return bringUp("eth0", spec.Number) })
	for _, f := range families(spec.DualStack) {
		m.do(func() error { return f.configure("eth0", spec.Number) })
	}
	m.write("/proc/sys/net/ipv4/ip_forward", "1")
	if spec.DualStack {
		m.write("/proc/sys/net/ipv6/conf/all/forwarding", "1")
		m.write("/proc/sys/net/ipv6/conf/default/accept_dad", "0")
	}
	m.bindReadOnly(sharedDir, root+"/opt/lab")
	m.mountProc(root, spec)
	m.mountSys(root)
	m.mountDev(root)

	m.mkdir(root + "/old")
	m.do(func() error { return unix.PivotRoot(root, root+"/old") })
	m.do(func() error { return os.Chdir("/") })
	m.do(func() error { return unmount("/old") })
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	m.do(func() error {
		return unix.Exec("/lib/systemd/systemd", []string{"/lib/systemd/systemd"}, []string{"container=lab"})
	})
	return m.err
}

// mountProc leaves only the network settings writable: the others belong to the real machine.
func (m *mounter) mountProc(root string, spec bootSpec) {
	m.mount("proc", root+"/proc", "proc", 0, "")
	m.bind(root+"/proc/sys/net", root+"/proc/sys/net")
	m.bindReadOnly(root+"/proc/sys", root+"/proc/sys")
	if exists("/proc/sysrq-trigger") {
		m.bind("/dev/null", root+"/proc/sysrq-trigger")
	}
	// Plain files stand in for the settings that kubelet insists on, and for the ID by which programs notice a reboot.
	for name, value := range map[string]string{
		"vm/overcommit_memory": "1", "kernel/panic": "10", "kernel/panic_on_oops": "1", "kernel/random/boot_id": spec.BootID,
	} {
		file := filepath.Join(spec.Dir, "sysctl", name)
		m.write(file, value+"\n")
		m.bind(file, filepath.Join(root, "proc/sys", name))
	}
}

func (m *mounter) mountSys(root string) {
	m.mount("sysfs", root+"/sys", "sysfs", unix.MS_RDONLY, "")
	if unifiedCgroups() {
		m.mount("cgroup2", root+cgroupFS, "cgroup2", 0, "")
		return
	}
	m.mount("tmpfs", root+cgroupFS, "tmpfs", 0, "mode=755")
	all, err := hierarchies()
	m.do(func() error { return err })
	for _, h := range all {
		switch {
		case h.controllers == "":
			m.mount("cgroup2", root+h.mountPoint, "cgroup2", 0, "")
		case strings.HasPrefix(h.controllers, "name="):
			m.mount("cgroup", root+h.mountPoint, "cgroup", 0, "none,"+h.controllers)
		default:
			m.mount("cgroup", root+h.mountPoint, "cgroup", 0, h.controllers)
		}
	}
}

// mountDev gives the node no device through which it could reach the real machine.
func (m *mounter) mountDev(root string) {
	m.mount("tmpfs", root+"/dev", "tmpfs", 0, "mode=755")
	null := unix.Mkdev(1, 3)
	for name, device := range map[string]uint64{
		"null": null, "kmsg": null, "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		path := filepath.Join(root, "dev", name)
		m.do(func() error { return unix.Mknod(path, unix.S_IFCHR, int(device)) })
		m.do(func() error { return os.Chmod(path, 0o666) })
	}
	m.mount("devpts", root+"/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666")
	m.do(func() error { return os.Symlink("pts/ptmx", root+"/dev/ptmx") })
}
