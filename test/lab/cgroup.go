package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	cgroupFS   = "/sys/fs/cgroup"
	cgroupName = "nodeagent-lab"
	cgroupsEnv = "NODEAGENT_LAB_CGROUPS"
)

// cgroups is one group's directory in each hierarchy: many under cgroup v1, one under v2.
type cgroups []string

func (c cgroups) String() string { return strings.Join(c, "\n") }

// parseCgroups takes the lab's own groups only, since they are later removed.
func parseCgroups(text string) cgroups {
	var groups cgroups
	for _, dir := range strings.Split(text, "\n") {
		if strings.HasPrefix(dir, cgroupFS+"/") && filepath.Base(dir) == cgroupName {
			groups = append(groups, dir)
		}
	}
	return groups
}

// A hierarchy is a line of /proc/self/cgroup on a machine with cgroup v1.
type hierarchy struct {
	controllers string // empty for the v2 hierarchy
	mountPoint  string
	ownGroup    string
}

func hierarchies() ([]hierarchy, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var mounted []hierarchy
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		name := strings.TrimPrefix(fields[1], "name=")
		if name == "" {
			name = "unified"
		}
		if mountPoint := filepath.Join(cgroupFS, name); exists(mountPoint) {
			mounted = append(mounted, hierarchy{fields[1], mountPoint, fields[2]})
		}
	}
	return mounted, nil
}

// labCgroups lie below the caller's own under v1. Under v2 they cannot: a group with processes hands down no controllers.
func labCgroups() (cgroups, error) {
	if unifiedCgroups() {
		return cgroups{filepath.Join(cgroupFS, cgroupName)}, nil
	}
	all, err := hierarchies()
	var groups cgroups
	for _, h := range all {
		groups = append(groups, filepath.Join(h.mountPoint, h.ownGroup, cgroupName))
	}
	return groups, err
}

func (c cgroups) child(name string) cgroups {
	var children cgroups
	for _, dir := range c {
		children = append(children, filepath.Join(dir, name))
	}
	return children
}

// createRoot makes the lab's top group, with ten times the usual claim on the CPU: a busy machine must not fail a scenario.
func (c cgroups) createRoot() error {
	if err := c.create(); err != nil {
		return err
	}
	for _, dir := range c {
		if unifiedCgroups() {
			if err := errors.Join(handDownControllers(cgroupFS), handDownControllers(dir)); err != nil {
				return fmt.Errorf("%w (in a container, first move its processes out of the root cgroup)", err)
			}
		}
		for name, weight := range map[string]string{"cpu.shares": "10240", "cpu.weight": "1000"} {
			if path := filepath.Join(dir, name); exists(path) {
				if err := os.WriteFile(path, []byte(weight), 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func handDownControllers(dir string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	var enable []string
	for _, name := range strings.Fields(string(available)) {
		enable = append(enable, "+"+name)
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(strings.Join(enable, " ")), 0)
}

func (c cgroups) create() error {
	for _, dir := range c {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if unifiedCgroups() {
			continue
		}
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} { // a v1 cpuset starts empty, and admits no process
			if inherited, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, name), inherited, 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// enter makes the group and moves a process into it.
func (c cgroups) enter(pid int) error {
	if err := c.create(); err != nil {
		return err
	}
	for _, dir := range c {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// remove waits for processes that are still dying.
func (c cgroups) remove() error {
	return poll(30*time.Second, func() error {
		var failures []error
		for _, dir := range c {
			failures = append(failures, removeCgroupTree(dir))
		}
		return errors.Join(failures...)
	})
}

func removeCgroupTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// A container that runc had frozen when the lab was killed cannot die until it thaws.
	if state := filepath.Join(dir, "freezer.state"); exists(state) {
		_ = os.WriteFile(state, []byte("THAWED"), 0)
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroupTree(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	if err := syscall.Rmdir(dir); err != nil {
		return fmt.Errorf("remove cgroup %s: %w", dir, err)
	}
	return nil
}
