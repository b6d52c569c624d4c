package lab

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// hostPackages maps each program that the lab runs on the host to its Debian package.
var hostPackages = map[string]string{
	"ansible-playbook": "ansible-core", "conntrack": "conntrack", "curl": "curl", "etcd": "etcd-server", "haproxy": "haproxy", "nsenter": "util-linux",
}

const nodePackages = "systemd,systemd-sysv,dbus,iptables,nftables,conntrack,iproute2,procps,busybox-static"

const runtimePackages = "containerd runc containernetworking-plugins"

// rootFS is the lower layer of every node's disk. Change its name when its packages change.
func rootFS() string { return cachePath("rootfs-trixie-1") }

// oldRootFS has Debian 11 and its systemd 247, with the container runtime of Debian 12, as kubelet needs.
func oldRootFS() string { return cachePath("rootfs-bullseye-1") }

// Install fetches whatever the lab lacks. Main does the same; this is for doing it ahead of time.
func Install() error {
	if err := checkMachine(); err != nil {
		return err
	}
	_, err := prepare(nil, false)
	return err
}

// prepare installs what is missing, and returns all images: the lab's own and copies of the given ones.
func prepare(imagePaths []string, oldSystemd bool) ([]archive, error) {
	copies, err := copyArchives(imagePaths)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cachePath(), 0o755); err != nil {
		return nil, err
	}
	held, err := lock(cachePath("install.lock"), "another installation")
	if err != nil {
		return nil, err
	}
	defer held.Close()
	for _, step := range []func() error{installHostPackages, installKubernetes, installRootFS, installPackagedImages} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if oldSystemd {
		if err := installOldRootFS(); err != nil {
			return nil, err
		}
	}
	built, err := buildImages()
	return append(built, copies...), err
}

func installHostPackages() error {
	var missing []string
	for program, pkg := range hostPackages {
		if !onPath(program) {
			missing = append(missing, pkg)
		}
	}
	if (!exists(rootFS()) || !exists(packagedDir())) && !onPath("mmdebstrap") {
		missing = append(missing, "mmdebstrap", "debian-archive-keyring")
	}
	if len(missing) == 0 {
		return nil
	}
	if !onPath("apt-get") {
		return fmt.Errorf("there is no apt-get here: install the equivalents of Debian's %s", strings.Join(missing, ", "))
	}
	say("installing %s", strings.Join(missing, ", "))
	if err := runInstaller("apt-get", "update", "-qq"); err != nil {
		say("going on with the package lists at hand: %v", err)
	}
	return runInstaller("apt-get", append([]string{
		"install", "-y", "-qq", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, missing...)...)
}

func installRootFS() error {
	return installDir(rootFS(), func(dir string) error {
		say("building the nodes' root file system (about a minute, once)")
		return bootstrap("apt", nodePackages+" "+runtimePackages, "trixie", dir)
	})
}

func installOldRootFS() error {
	return installDir(oldRootFS(), func(dir string) error {
		say("building the root file system with an old systemd (about a minute, once)")
		return bootstrap("apt", "usrmerge,"+nodePackages, "bullseye", dir,
			`--customize-hook=sed -i "p;s/bullseye/bookworm/" "$1/etc/apt/sources.list"`,
			`--customize-hook=chroot "$1" sh -c "apt-get update -qq; apt-get install -y -qq --no-install-recommends `+runtimePackages+`"`)
	})
}

// bootstrap puts Debian's packages into dir. It runs in its own mount namespace, so that an interrupted
// run leaves nothing mounted there.
func bootstrap(variant, packages, suite, dir string, flags ...string) error {
	args := []string{"--mount", "mmdebstrap", "--quiet", "--variant=" + variant, "--include=" + packages, `--aptopt=Acquire::Check-Valid-Until "false"`}
	return runInstaller("unshare", slices.Concat(args, flags, []string{suite, dir})...)
}

// installDir has fill make a directory under another name, so that dir is either whole or absent.
func installDir(dir string, fill func(dir string) error) error {
	if exists(dir) {
		return nil
	}
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}

func runInstaller(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
